// Softmax and LayerNorm. A row is read from memory once, and then from the cache.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/cpu_kernel.h"
#include "doppio/operators/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/rows.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/float_math-inl.h"
#include "doppio/operators/partial_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using Lanes = hn::ScalableTag<float>;
using Vector = hn::Vec<Lanes>;
constexpr Lanes kFloats;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));

// A row is whole vectors and then a tail of 1 to kLanes elements, which stays in a register.
constexpr int64_t TailStart(int64_t columns) { return (columns - 1) / kLanes * kLanes; }

HWY_INLINE Vector Load(const float* from) { return hn::LoadU(kFloats, from); }

// The sum of `tail` and of `term(i)` for each vector before `end`. Runs are short, and meet in a
// double, so the error does not grow with the row.
template <class Term>
HWY_INLINE double SumOfRow(int64_t end, Vector tail, const Term& term) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  Vector even = tail;
  for (int64_t i = 0;; even = hn::Zero(kFloats)) {
    Vector odd = hn::Zero(kFloats);
    const int64_t stop = std::min(end, i + kRun);
    for (; i + 2 * kLanes <= stop; i += 2 * kLanes) {
      even += term(i);
      odd += term(i + kLanes);
    }
    for (; i < stop; i += kLanes) even += term(i);
    total += hn::GetLane(hn::SumOfLanes(kFloats, even + odd));
    if (i == end) return total;
  }
}

// It may drop a NaN, which still reaches the sum.
HWY_INLINE Vector MaxOfRow(const float* x, int64_t end, Vector tail) {
  Vector even = tail;
  Vector odd = tail;
  int64_t i = 0;
  for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
    even = hn::Max(even, Load(x + i));
    odd = hn::Max(odd, Load(x + i + kLanes));
  }
  if (i < end) even = hn::Max(even, Load(x + i));
  return hn::MaxOfLanes(kFloats, hn::Max(even, odd));
}

// exp(x) * 2^32, for x <= 0. The factor cancels, and keeps out subnormal numbers, which are slow:
// masked attention scores give a plain zero.
HWY_INLINE Vector ScaledExp(Vector x) {
  const auto vanishes = hn::Lt(x, Splat(x, -104));
  Vector rounded;
  const Vector mantissa = float_math::ExpMantissa(hn::IfThenZeroElse(vanishes, x), rounded);
  const auto exponent = As<uint32_t>(rounded);
  return hn::IfThenZeroElse(vanishes,
                            mantissa * float_math::PowerOfTwo(exponent + Splat(exponent, 32)));
}

}  // namespace

void SoftmaxRows(const float* x, float* y, int64_t rows, int64_t columns) {
  const int64_t end = TailStart(columns);
  const int64_t left = columns - end;
  for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
    const Vector tail = hn::IfThenElse(hn::FirstN(kFloats, left), LoadFirst(kFloats, x + end, left),
                                       hn::Neg(hn::Inf(kFloats)));
    const Vector highest = MaxOfRow(x, end, tail);
    const Vector tail_powers = ScaledExp(tail - highest);
    const int64_t next_row = row + 1 < rows ? columns : 0;
    const double sum = SumOfRow(end, tail_powers, [&](int64_t i) HWY_ATTR {
      __builtin_prefetch(x + next_row + i);
      __builtin_prefetch(y + next_row + i);
      const Vector powers = ScaledExp(Load(x + i) - highest);
      hn::StoreU(powers, kFloats, y + i);
      return powers;
    });
    const Vector scale = hn::Set(kFloats, 1 / static_cast<float>(sum));
    for (int64_t i = 0; i < end; i += kLanes) hn::StoreU(Load(y + i) * scale, kFloats, y + i);
    StoreFirst(tail_powers * scale, kFloats, y + end, left);
  }
}

void LayerNormRows(const KernelCall& call, int64_t row, int64_t last_row, int64_t columns,
                   bool is_affine, float epsilon) {
  const int64_t end = TailStart(columns);
  const int64_t left = columns - end;
  const double share = 1 / static_cast<double>(columns);
  const float* gamma = is_affine ? call.input<float>(1) : nullptr;
  const float* beta = is_affine ? call.input<float>(2) : nullptr;
  for (; row < last_row; ++row) {
    const float* x = call.input<float>(0) + row * columns;
    float* y = call.output<float>(0) + row * columns;
    const Vector tail = LoadFirst(kFloats, x + end, left);
    const auto mean = static_cast<float>(
        share * SumOfRow(end, tail, [&](int64_t i) HWY_ATTR { return Load(x + i); }));
    const Vector center = hn::Set(kFloats, mean);
    const Vector centered_tail = hn::IfThenElseZero(hn::FirstN(kFloats, left), tail - center);
    const int64_t next_row = row + 1 < last_row ? columns : 0;
    const double squares = SumOfRow(end, centered_tail * centered_tail, [&](int64_t i) HWY_ATTR {
      __builtin_prefetch(x + next_row + i);
      const Vector centered = Load(x + i) - center;
      return centered * centered;
    });
    const float deviation = std::sqrt(static_cast<float>(squares * share) + epsilon);
    const Vector scale = hn::Set(kFloats, 1 / deviation);
    for (int64_t i = 0; i < end; i += kLanes) {
      __builtin_prefetch(y + next_row + i);
      const Vector unit = (Load(x + i) - center) * scale;
      hn::StoreU(is_affine ? hn::MulAdd(unit, Load(gamma + i), Load(beta + i)) : unit, kFloats,
                 y + i);
    }
    Vector last = centered_tail * scale;
    if (is_affine) {
      last = hn::MulAdd(last, LoadFirst(kFloats, gamma + end, left),
                        LoadFirst(kFloats, beta + end, left));
    }
    StoreFirst(last, kFloats, y + end, left);
    call.output<float>(1)[row] = mean;
    call.output<float>(2)[row] = deviation;
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

WorkSplit SplitRows(const KernelSetup& setup) {
  const TensorSpec& x = setup.input(0);
  Require(x.dtype == DType::kFloat32, "the CPU's kernel takes only float32");
  return {setup, x.shape[0], x.size()};
}

Kernel PrepareSoftmax(KernelSetup& setup) {
  return [rows = SplitRows(setup), columns = setup.input(0).shape[1],
          softmax = DOPPIO_DISPATCH(SoftmaxRows)](const KernelCall& call) {
    rows.Run([&](int64_t begin, int64_t end, int) {
      softmax(call.input<float>(0) + begin * columns, call.output<float>(0) + begin * columns,
              end - begin, columns);
    });
  };
}

Kernel PrepareLayerNorm(KernelSetup& setup) {
  return [rows = SplitRows(setup), columns = setup.input(0).shape[1],
          is_affine = setup.num_inputs() == 3, epsilon = setup.arg<float>("epsilon"),
          normalize = DOPPIO_DISPATCH(LayerNormRows)](const KernelCall& call) {
    rows.Run([&](int64_t begin, int64_t end, int) {
      normalize(call, begin, end, columns, is_affine, epsilon);
    });
  };
}

}  // namespace
}  // namespace cpu

namespace {

constexpr DTypeSet kKernelTypes = kHalfTypes | DTypeSet{DType::kFloat32};

int RowAxis(const OpContext& op) {
  return CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank());
}

Part Rows(Composer& op) {
  const Shape& shape = op.input(0).shape;
  return op.Reshape(op.input_part(0),
                    {SizeBefore(shape, RowAxis(op)), SizeFrom(shape, RowAxis(op))});
}

// Only the GPU's kernels read halves.
Part ForKernel(Composer& op, const Part& part) {
  return op.device().is_cpu() ? CastPart(op, part, DType::kFloat32) : part;
}

Part AsInputDType(Composer& op, const Part& part, const Shape& shape) {
  return op.Reshape(CastPart(op, part, op.input(0).dtype), shape);
}

Expr SoftmaxExpression(const Exprs& in) {
  const Expr powers = Exp(in[0] - ReduceMax(in[0], {1}));
  return powers / ReduceSum(powers, {1});
}

Parts Softmax(Composer& op) {
  const Part rows = Rows(op);
  if (rows.spec.size() == 0) return {op.input_part(0)};
  const Part y = kKernelTypes.contains(rows.dtype()) ? op.Add("_SoftmaxRows", {ForKernel(op, rows)})
                                                     : op.Compute({rows}, SoftmaxExpression);
  return {AsInputDType(op, y, op.input(0).shape)};
}

Exprs LayerNormExpression(const Exprs& in, float epsilon) {
  const int64_t count = std::max<int64_t>(in[0].shape()[1], 1);
  const Expr x = Widen(in[0]);
  const Expr mean = ReduceSum(x, {1}) / count;
  const Expr centered = x - mean;
  const Expr deviation = Sqrt(ReduceSum(centered * centered, {1}) / count + epsilon);
  const Expr unit = centered / deviation;
  return {in.size() == 1 ? unit : unit * Widen(in[1]) + Widen(in[2]), mean, deviation};
}

Parts LayerNorm(Composer& op) {
  Parts inputs = {Rows(op)};
  const int64_t columns = inputs[0].shape()[1];
  if (op.arg<bool>("elementwise_affine")) {
    Require(op.num_inputs() == 3, "with `elementwise_affine` it needs gamma and beta");
    for (const int i : {1, 2}) inputs.push_back(Coefficients(op, i, {columns}));
  }
  const float epsilon = op.arg<float>("epsilon");
  Parts results;
  if (kKernelTypes.contains(inputs[0].dtype()) && columns > 0) {
    for (Part& input : inputs) input = ForKernel(op, input);
    results = op.Add("_LayerNormRows", inputs, {{"epsilon", epsilon}}, 3);
  } else {
    results =
        op.ComputeAll(inputs, [&](const Exprs& in) { return LayerNormExpression(in, epsilon); });
  }
  const Shape& shape = op.input(0).shape;
  Shape per_row(shape.begin(), shape.begin() + RowAxis(op));
  per_row.push_back(1);
  for (int i = 0; i < op.num_outputs(); ++i) {
    results[i] = AsInputDType(op, results[i], i == 0 ? shape : per_row);
  }
  return results;
}

std::vector<TensorSpec> RowsAndStatistics(const OpContext& op) {
  const TensorSpec statistic = {DType::kFloat32, {op.input(0).shape.at(0)}};
  return {op.input(0), statistic, statistic};
}

}  // namespace

DOPPIO_OPERATORS(rows, registry) {
  const char* const axis = "The dimensions from it on make a row.";
  registry.Add(Schema("Softmax")
                   .Doc("exp(X) over its sum in each row, without overflow. A row that holds NaN "
                        "or infinity, or only minus infinity, gives NaN.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Arg("axis", 1, axis)
                   .Composite(Softmax));
  registry.Add(Schema("_SoftmaxRows")
                   .Doc("Softmax of a matrix with at least one column.")
                   .Input("X", kKernelTypes)
                   .Output("Y")
                   .Shapes(RowsAndStatistics));
  registry.AddKernel("_SoftmaxRows", DeviceType::kCpu, cpu::PrepareSoftmax);

  registry.Add(Schema("LayerNorm")
                   .Doc("(X - mean) / std * gamma + beta, with the statistics of each row.")
                   .Input("X", kFloatTypes)
                   .OptionalInput("gamma", kFloatTypes, "As many elements as a row.")
                   .OptionalInput("beta", kFloatTypes, "As many elements as a row.")
                   .Output("Y")
                   .OptionalOutput("mean", "The dimensions before `axis`, and one of size 1.")
                   .OptionalOutput("std", "sqrt(variance + epsilon), in the same shape.")
                   .Arg("axis", 1, axis)
                   .Arg("epsilon", 1e-5F, "Added to the variance.")
                   .Arg("elementwise_affine", false, "Use gamma and beta; else they are ignored.")
                   .Composite(LayerNorm));
  registry.Add(Schema("_LayerNormRows")
                   .Doc("LayerNorm of a matrix with at least one column.")
                   .InputList("X", kKernelTypes, "The matrix, and perhaps gamma and beta.")
                   .Output("Y")
                   .Output("mean")
                   .Output("std")
                   .RequiredArg("epsilon", {ArgumentKind::kFloat}, "Added to the variance.")
                   .Shapes(RowsAndStatistics));
  registry.AddKernel("_LayerNormRows", DeviceType::kCpu, cpu::PrepareLayerNorm);
}

}  // namespace doppio
#endif
