#include "doppio/operators/quantized/parameters.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/operators/common/dtypes.h"

namespace doppio {
namespace {

// An argument that is one T, or a list of them.
template <class T>
std::vector<T> AsList(const ArgumentValue& value) {
  if (const T* one = std::get_if<T>(&value.variant())) return {*one};
  return value.as<std::vector<T>>();
}

template <class T>
std::vector<T> ForEachSlice(const OpContext& op, const char* name, int64_t slices) {
  std::vector<T> values = AsList<T>(op.argument(name));
  if (values.size() == 1) return std::vector<T>(slices, values[0]);
  Require(std::ssize(values) == slices, "`", name, "` has ", values.size(),
          " values; give one, or `axis` and one for each slice along it");
  return values;
}

}  // namespace

Schema WithOutputQuantization(Schema schema) {
  return schema.Arg("Y_scale", 1.0F, "The output's scale.")
      .Arg("Y_zero_point", 0, "The output's zero point.");
}

Schema WithSlicedQuantization(Schema schema) {
  using enum ArgumentKind;
  return schema.OptionalArg("Y_scale", {kFloat, kFloats}, "One scale, or one a slice; 1 if absent.")
      .OptionalArg("Y_zero_point", {kInt, kInts}, "One zero point, or one a slice; 0 if absent.")
      .OptionalArg("axis", {kInt}, "Each slice along it has its own scale and zero point.");
}

int QuantizationAxis(const OpContext& op, const Shape& shape) {
  return op.has_arg("axis") ? CanonicalAxis(op.arg<int64_t>("axis"), std::ssize(shape)) : -1;
}

Quantization OutputQuantization(const OpContext& op, DType dtype, const Shape& shape, int axis) {
  const int64_t slices = axis < 0 ? 1 : shape[axis];
  TensorSpec spec = {dtype, shape, {.scales = {1}, .axis = axis}};
  if (op.has_arg("Y_scale")) spec.quantization.scales = ForEachSlice<float>(op, "Y_scale", slices);
  spec.quantization.scales.resize(slices, 1);
  if (op.has_arg("Y_zero_point")) {
    for (const int64_t zero_point : ForEachSlice<int64_t>(op, "Y_zero_point", slices)) {
      RequireInRange(zero_point, dtype, "Y_zero_point");
      spec.quantization.zero_points.push_back(static_cast<int32_t>(zero_point));
    }
  }
  spec.quantization.zero_points.resize(slices, 0);
  spec.Validate();
  return spec.quantization;
}

Schema WithOptionalQuantization(Schema schema) {
  return schema
      .OptionalArg("Y_scale", {ArgumentKind::kFloat},
                   "The output's scale. Given neither this nor `Y_zero_point`, it has those of X.")
      .OptionalArg("Y_zero_point", {ArgumentKind::kInt}, "The output's zero point.");
}

Part Requantized(Composer& op, const Part& part) {
  const bool is_given = op.has_arg("Y_scale") || op.has_arg("Y_zero_point");
  const Quantization wanted =
      is_given ? OutputQuantization(op, part.dtype(), {}) : op.input(0).quantization;
  if (wanted == part.spec.quantization || wanted.axis >= 0) return part;
  return op.Compute(
      {part}, [&](const Exprs& in) { return Quantize(Dequantize(in[0]), part.dtype(), wanted); });
}

Expr QuantizeLike(const Expr& x, float real) {
  const Quantization& quantization = x.spec().quantization;
  const auto [low, high] = IntegerRange(x.dtype());
  Ints stored;
  for (size_t i = 0; i < quantization.scales.size(); ++i) {
    const double steps = real == 0 ? 0 : std::nearbyint(real * (1 / quantization.scales[i]));
    stored.push_back(
        static_cast<int64_t>(std::clamp<double>(steps + quantization.zero_points[i], low, high)));
  }
  if (quantization.axis < 0) return stored[0];
  Shape slices(x.rank(), 1);
  slices[quantization.axis] = std::ssize(stored);
  return Constant(Tensor::From(slices, stored).Cast(StorageOf(x.dtype())));
}

}  // namespace doppio
