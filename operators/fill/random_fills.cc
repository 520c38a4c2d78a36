#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/common/random_bits.h"
#include "doppio/operators/fill/filler.h"

namespace doppio {
namespace {

using Bounds = std::array<Expr, 2>;

DType FloatDType(const OpContext& op) { return DTypeArgOr(op, DType::kFloat32, kFloatTypes); }

RandomSource Source(const OpContext& op, const Exprs& in) { return {in.back(), FillShape(op)}; }

bool HasBoundInputs(const OpContext& op) {
  Require(op.num_inputs() != 2, "give both of the inputs `min` and `max`, or neither");
  if (op.num_inputs() < 2) return false;
  Require(!op.has_arg("min") && !op.has_arg("max"),
          "give `min` and `max` as inputs or as arguments, not as both");
  return true;
}

Bounds BoundInputs(const OpContext& op, const Exprs& in, DTypeSet allowed) {
  RequireOneDType({in[1], in[2]});
  const DType dtype = DTypeArgOr(op, in[1].dtype(), allowed);
  const Expr low = Cast(ScalarInput(in[1], "min"), dtype);
  const Expr high = Cast(ScalarInput(in[2], "max"), dtype);
  return {low, high};
}

template <class T>
std::array<T, 2> BoundArgs(const OpContext& op) {
  const T low = op.arg<T>("min");
  const T high = op.arg<T>("max");
  Require(std::isfinite(low) && std::isfinite(high) && low <= high, "`min` is ", low,
          " and `max` is ", high, "; they must be finite, with min <= max");
  return {low, high};
}

Expr Uniform(RandomSource source, const Bounds& bounds) {
  const DType dtype = bounds[0].dtype();
  const Expr low = Widen(bounds[0]);
  const Expr high = Widen(bounds[1]);
  const Expr u = source.Unit(Widened(dtype));
  // Unlike high - low, a weighted mean cannot overflow.
  return Cast(Clamp(low * (1 - u) + high * u, low, high), dtype);
}

Expr Gaussian(RandomSource source, DType dtype, double mean, double deviation) {
  return Cast(source.Normal(Widened(dtype)) * deviation + mean, dtype);
}

Exprs UniformFill(const OpContext& op, const Exprs& in) {
  if (HasBoundInputs(op)) return {Uniform(Source(op, in), BoundInputs(op, in, kFloatTypes))};
  const auto [low, high] = BoundArgs<float>(op);
  Require(FloatDType(op) != DType::kFloat16 || std::max(-low, high) <= kHighestFloat16,
          "`min` and `max` must be finite as float16, which ends at ", kHighestFloat16);
  return {Uniform(Source(op, in), {Cast(low, FloatDType(op)), Cast(high, FloatDType(op))})};
}

Exprs UniformIntFill(const OpContext& op, const Exprs& in) {
  if (HasBoundInputs(op)) {
    const auto [low, high] = BoundInputs(op, in, kIntegerTypes);
    const int64_t first = op.input_values(1)[0];
    const int64_t last = op.input_values(2)[0];
    RequireInRange(first, low.dtype(), "min");
    RequireInRange(last, low.dtype(), "max");
    Shape shape = FillShape(op);
    if (first > last) {
      Require(!shape.empty(), "there is no integer from ", first, " to ", last);
      shape[0] = 0;
    }
    return {RandomSource(in.back(), shape).Integer(low, high)};
  }
  const DType dtype = DTypeArgOr(op, DType::kInt32, kIntegerTypes);
  const auto [low, high] = BoundArgs<int64_t>(op);
  RequireInRange(low, dtype, "min");
  RequireInRange(high, dtype, "max");
  return {Source(op, in).Integer(Cast(low, dtype), Cast(high, dtype))};
}

Exprs GaussianFill(const OpContext& op, const Exprs& in) {
  const float deviation = op.arg<float>("std");
  Require(deviation >= 0, "`std` is ", deviation, ", and must be 0 or more");
  return {Gaussian(Source(op, in), FloatDType(op), op.arg<float>("mean"), deviation)};
}

// The number of elements in a slice along `axis`.
double Fan(const OpContext& op, int axis) {
  const Shape shape = FillShape(op);
  Require(axis < std::ssize(shape), "the shape ", shape, " must have ", axis + 1,
          " or more dimensions");
  return NumElements(shape) == 0 ? 1 : static_cast<double>(NumElements(shape)) / shape[axis];
}

Exprs XavierFill(const OpContext& op, const Exprs& in) {
  const Expr limit = Cast(std::sqrt(3 / Fan(op, 0)), FloatDType(op));
  return {Uniform(Source(op, in), {-limit, limit})};
}

Exprs MsraFill(const OpContext& op, const Exprs& in) {
  return {Gaussian(Source(op, in), FloatDType(op), 0, std::sqrt(2 / Fan(op, 1)))};
}

Schema FloatFiller(std::string type, std::string doc) {
  return Filler(std::move(type), std::move(doc), "A float dtype; float32 if absent.").Random();
}

template <class T>
Schema UniformFiller(std::string type, const std::string& what, DTypeSet dtypes,
                     const std::string& if_crossed) {
  return Filler(std::move(type),
                what +
                    " drawn evenly from min to max, both included. A seed gives the same tensor "
                    "on every device, at any number of threads.",
                StrCat("If absent, that of the inputs `min` and `max`, else ", DTypeOf<T>(), "."))
      .OptionalInput("min", dtypes, "One element, in place of the argument.")
      .OptionalInput("max", dtypes, "Likewise. If it is below `min`, " + if_crossed)
      .Arg("min", T{0}, "The lowest value.")
      .Arg("max", T{1}, "The highest value.")
      .Random();
}

}  // namespace

DOPPIO_OPERATORS(random_fills, registry) {
  registry.Add(UniformFiller<float>("UniformFill", "Floats", kFloatTypes, "every element is `min`.")
                   .Expression(UniformFill));
  registry.Add(UniformFiller<int32_t>("UniformIntFill", "Integers", kIntegerTypes,
                                      "dimension 0 of Y has size 0, as in Caffe2.")
                   .Expression(UniformIntFill));
  registry.Add(FloatFiller("GaussianFill",
                           "Floats drawn from a normal distribution. A seed gives the same tensor "
                           "at any number of threads, and on another device the same within "
                           "rounding.")
                   .Arg("mean", 0.0F, "The mean.")
                   .Arg("std", 1.0F, "The standard deviation.")
                   .Expression(GaussianFill));
  registry.Add(FloatFiller("XavierFill",
                           "UniformFill within sqrt(3 / n) of zero, where n is the number of "
                           "elements over the size of dimension 0.")
                   .Expression(XavierFill));
  registry.Add(FloatFiller("MSRAFill",
                           "GaussianFill with mean 0 and deviation sqrt(2 / n), where n is the "
                           "number of elements over the size of dimension 1.")
                   .Expression(MsraFill));
}

}  // namespace doppio
