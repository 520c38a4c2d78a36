#include "doppio/tests/support/values.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>

namespace doppio::test {
namespace {

struct FloatFormat {
  int fraction_bits;
  int max_exponent;

  int min_exponent() const { return 1 - max_exponent; }
};

FloatFormat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return {10, 15};
    case DType::kBFloat16: return {7, 127};
    case DType::kFloat32: return {23, 127};
    default: return {52, 1023};
  }
}

bool IsFloat(DType dtype) { return kFloatTypes.contains(dtype); }

Real DecodeHalf(DType dtype, uint16_t bits) {
  const auto [fraction_bits, bias] = FormatOf(dtype);
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  Real magnitude = fraction == 0 ? kInf : kNaN;
  if (exponent <= 2 * bias) {
    magnitude = std::ldexp(Real(exponent == 0 ? fraction : fraction + (1 << fraction_bits)),
                           std::max(exponent, 1) - bias - fraction_bits);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// `x` is a value of the dtype.
uint16_t EncodeHalf(DType dtype, Real x) {
  if (std::isnan(x)) return 0x7FFF;
  const FloatFormat format = FormatOf(dtype);
  const Real magnitude = std::min(std::abs(x), std::ldexp(1.0L, format.max_exponent + 1));
  const int binade = std::max(std::ilogb(magnitude), format.min_exponent()) - format.min_exponent();
  const int steps = static_cast<int>(magnitude / Ulp(dtype, magnitude));
  return (std::signbit(x) ? 0x8000 : 0) | ((binade << format.fraction_bits) + steps);
}

Real RoundToFloat(Real x, DType dtype) {
  if (!std::isfinite(x)) return x;
  const Real ulp = Ulp(dtype, x);
  const Real rounded = std::rint(x / ulp) * ulp;
  return std::abs(rounded) > Highest(dtype) ? std::copysign(kInf, x) : rounded;
}

// The offset, in elements, of each element of a tensor that is broadcast to `shape`.
std::vector<int64_t> Offsets(const Shape& own, const Strides& strides, const Shape& shape) {
  std::vector<int64_t> offsets = {0};
  const int64_t missing = std::ssize(shape) - std::ssize(own);
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    const int64_t stride = d < missing || own[d - missing] == 1 ? 0 : strides[d - missing];
    std::vector<int64_t> next;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape[d]; ++i) next.push_back(offset + i * stride);
    }
    offsets = std::move(next);
  }
  return offsets;
}

Reals BroadcastValues(const Tensor& tensor, const Shape& shape) {
  const Tensor host = tensor.To(kCpu);
  Reals values;
  VisitDType(host.dtype(), [&]<class T>(T) {
    const T* data = static_cast<const T*>(host.raw_data());
    for (const int64_t offset : Offsets(host.shape(), host.strides(), shape)) {
      if constexpr (std::is_class_v<T>) {
        values.push_back(DecodeHalf(host.dtype(), data[offset].bits));
      } else {
        values.push_back(data[offset]);
      }
    }
  });
  return values;
}

}  // namespace

Real Highest(DType dtype) {
  if (IsFloat(dtype)) {
    const FloatFormat format = FormatOf(dtype);
    return std::ldexp(2 - std::ldexp(1.0L, -format.fraction_bits), format.max_exponent);
  }
  return dtype == DType::kBool ? 1 : std::ldexp(1.0L, 8 * SizeOf(dtype)) - 1 + Lowest(dtype);
}

Real Lowest(DType dtype) {
  constexpr DTypeSet kUnsigned = {DType::kBool, DType::kUInt8, DType::kUInt16};
  if (kUnsigned.contains(StorageOf(dtype))) return 0;
  return IsFloat(dtype) ? -Highest(dtype) : -std::ldexp(1.0L, 8 * SizeOf(dtype) - 1);
}

Real Ulp(DType dtype, Real x) {
  const FloatFormat format = FormatOf(dtype);
  return std::ldexp(1.0L, std::max(std::ilogb(x), format.min_exponent()) - format.fraction_bits);
}

Real CastInteger(Real x, DType dtype) {
  if (IsFloat(dtype)) return RoundToFloat(x, dtype);
  if (dtype == DType::kBool) return x != 0 ? 1 : 0;
  const Real period = std::ldexp(1.0L, 8 * SizeOf(dtype));
  const Real rest = std::fmod(x, period);
  return rest + (rest < Lowest(dtype) ? period : rest > Highest(dtype) ? -period : 0);
}

Real CastFloat(Real x, DType dtype) {
  if (!kIntegerTypes.contains(dtype)) return CastInteger(x, dtype);
  const DType wide = dtype == DType::kInt64 ? dtype : DType::kInt32;
  return std::isnan(x) ? 0
                       : CastInteger(std::clamp(std::trunc(x), Lowest(wide), Highest(wide)), dtype);
}

Reals Values(const Tensor& tensor) { return BroadcastValues(tensor, tensor.shape()); }

Tensor Generate(const TensorSpec& spec, const std::function<Real(int64_t)>& element) {
  Tensor tensor(spec);
  VisitDType(spec.dtype, [&]<class T>(T) {
    T* data = tensor.data<T>();
    for (int64_t i = 0, size = spec.size(); i < size; ++i) {
      const Real value = CastInteger(element(i), spec.dtype);
      if constexpr (std::is_class_v<T>) {
        data[i] = {EncodeHalf(spec.dtype, value)};
      } else {
        data[i] = static_cast<T>(value);
      }
    }
  });
  return tensor;
}

Tensor Make(const TensorSpec& spec, const Reals& values) {
  Require(std::ssize(values) == spec.size(), values.size(), " values do not fill ", spec);
  return Generate(spec, [&](int64_t i) { return values[i]; });
}

Tensor Make(const Shape& shape, const Reals& values) {
  return Make(TensorSpec{DType::kFloat32, shape}, values);
}

Reals SpecialValues(DType dtype) {
  Reals values = {0, 1, -1, 2, -2, 7, -7, Lowest(dtype), Highest(dtype)};
  if (IsFloat(dtype)) {
    const Real tiny = Ulp(dtype, 0);
    values.insert(values.end(), {-0.0L, 0.5, -0.5, 2.5, -1.5, tiny, -tiny, kInf, -kInf, kNaN});
  } else {
    values.insert(values.end(), {Lowest(dtype) + 1, Highest(dtype) - 1});
  }
  for (Real& value : values) value = CastInteger(value, dtype);
  return values;
}

Tensor Sample(const TensorSpec& spec, uint64_t seed) {
  const Reals special = SpecialValues(spec.dtype);
  std::mt19937_64 random(seed);
  return Generate(spec, [&](int64_t) -> Real {
    if (spec.dtype == DType::kBool) return random() % 2;
    if (random() % 4 == 0) return special[random() % special.size()];
    const int exponent = static_cast<int>(random() % 2 == 0 ? 3 : random() % 64);
    const Real value = std::ldexp(Real(static_cast<int64_t>(random())), exponent - 63);
    return IsFloat(spec.dtype) ? value : std::trunc(value);
  });
}

Tensor Map(DType dtype, const Tensors& inputs, const std::function<Real(const Reals&)>& function) {
  Shape shape;
  for (const Tensor& input : inputs) shape = BroadcastShapes(shape, input.shape());
  std::vector<Reals> columns;
  for (const Tensor& input : inputs) columns.push_back(BroadcastValues(input, shape));
  Reals row(inputs.size());
  return Generate({dtype, shape}, [&](int64_t i) {
    for (size_t k = 0; k < row.size(); ++k) row[k] = columns[k][i];
    return function(row);
  });
}

Tensor LaidOut(const Tensor& tensor, Device device, int64_t offset, Strides strides) {
  if (tensor.size() == 0) return tensor;
  if (strides.empty()) strides = ContiguousStrides(tensor.shape());
  const std::vector<int64_t> offsets = Offsets(tensor.shape(), strides, tensor.shape());
  const auto [first, last] = std::ranges::minmax(offsets);
  const Tensor memory =
      Generate({StorageOf(tensor.dtype()), {offset - first + last + 1}}, [](int64_t) { return 1; });
  const auto at = [&](const Tensor& base, int64_t element) {
    return static_cast<char*>(base.raw_data()) + element * SizeOf(tensor.dtype());
  };
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    std::memcpy(at(memory, offset - first + offsets[i]), at(tensor, i), SizeOf(tensor.dtype()));
  }
  const auto owner = std::make_shared<Tensor>(memory.To(device));
  return Tensor::Borrow(at(*owner, offset - first), tensor.spec(), device, strides, owner);
}

Tensor Scattered(const Tensor& tensor, Device device) {
  Strides strides;
  int64_t stride = 2;
  for (const int64_t size : tensor.shape()) strides.push_back(std::exchange(stride, stride * size));
  if (!strides.empty()) strides.back() *= -1;
  return LaidOut(tensor, device, 1, strides);
}

testing::AssertionResult Same(const Tensor& actual, const Tensor& expected,
                              const Tolerance& tolerance) {
  const std::string difference = Difference(actual, expected, tolerance);
  return difference.empty() ? testing::AssertionSuccess()
                            : testing::AssertionFailure() << difference;
}

}  // namespace doppio::test
