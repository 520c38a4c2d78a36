// Normalizations that are made of expressions and views. Each keeps its input's layout.

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Parts NormalizeGroups(Composer& op, int64_t groups) {
  const Shape& shape = op.input(0).shape;
  const int axis = ChannelAxis(op);
  Require(groups > 0 && shape[axis] % groups == 0, "`group` is ", groups, ", and must divide the ",
          shape[axis], " channels");
  Shape grouped = shape;
  grouped[axis] /= groups;
  grouped.insert(grouped.begin() + axis, groups);
  Shape per_channel(grouped.size(), 1);
  std::copy_n(grouped.begin() + axis, 2, per_channel.begin() + axis);
  Ints within = AxisRange(1, std::ssize(grouped));
  std::erase(within, axis);

  const Parts inputs = {op.Reshape(op.input_part(0), grouped), Coefficients(op, 1, per_channel),
                        Coefficients(op, 2, per_channel)};
  Parts results = op.ComputeAll(inputs, [&](const Exprs& in) {
    const Expr mean = ReduceMean(in[0], within);
    const Expr centered = in[0] - mean;
    const Expr inverse = Rsqrt(ReduceMean(centered * centered, within) + op.arg<float>("epsilon"));
    Exprs all = {centered * (inverse * in[1]) + in[2], Reshape(mean, {shape[0], groups}),
                 Reshape(inverse, {shape[0], groups})};
    all.erase(all.begin() + op.num_outputs(), all.end());
    return all;
  });
  results[0] = op.Reshape(results[0], shape);
  return results;
}

Schema GroupNormalization(std::string type, const std::string& group) {
  return Schema(std::move(type))
      .Doc(StrCat("(X - mean) * inv_std * gamma + beta, with the statistics of each ", group,
                  " of each image."))
      .Input("X", kFloatTypes)
      .Input("gamma", kFloatTypes, "One for each channel.")
      .Input("beta", kFloatTypes, "One for each channel.")
      .Output("Y")
      .OptionalOutput("mean", StrCat("A row for each image, and a column for each ", group, "."))
      .OptionalOutput("inv_std", "1 / sqrt(variance + epsilon), in the same shape.")
      .Arg("epsilon", 1e-5F, "Added to the variance.")
      .Within(0)
      .Arg("order", "NCHW", "NCHW or NHWC.")
      .IgnoredArgs({"is_test"})
      .Gradient(Differentiate);
}

// The squares of x, shifted by each distance in the window, with zeros past the ends.
Parts NeighbouringSquares(Composer& op, const Part& x, int axis, int64_t size) {
  const int64_t channels = x.shape()[axis];
  const int64_t before = std::min((size - 1) / 2, channels);
  const int64_t after = std::min(size / 2, channels);
  const Part squares = op.Compute({x}, [](const Exprs& in) { return Widen(in[0]) * Widen(in[0]); });
  const auto zeros = [&](int64_t count) {
    Shape shape = x.shape();
    shape[axis] = count;
    return ZerosView(op, squares.dtype(), shape);
  };
  const Part padded = op.Concat({zeros(before), squares, zeros(after)}, axis);
  Parts shifted;
  for (int64_t i = 0; i <= before + after; ++i)
    shifted.push_back(op.Slice(padded, axis, i, channels));
  return shifted;
}

// The usual exponents need only square roots.
Expr DivideByPower(const Expr& x, const Expr& base, float exponent) {
  const Expr root = Sqrt(base);
  if (exponent == 0.5F) return x / root;
  return exponent == 0.75F ? x / (root * Sqrt(root)) : x * Pow(base, -exponent);
}

Parts LocalResponse(Composer& op) {
  const int64_t size = op.arg<int64_t>("size");
  Require(size > 0, "`size` is ", size, ", and must be positive");
  const double weight = op.arg<float>("alpha") / static_cast<double>(size);
  return InStoredOrder(op, [&](const Part& x, int axis) {
    const Part scale = op.Compute(NeighbouringSquares(op, x, axis, size), [&](const Exprs& in) {
      Expr sum = in[0];
      for (size_t i = 1; i < in.size(); ++i) sum = sum + in[i];
      return sum * weight + op.arg<float>("bias");
    });
    const Part y = op.Compute({x, scale}, [&](const Exprs& in) {
      return Cast(DivideByPower(Widen(in[0]), in[1], op.arg<float>("beta")), x.dtype());
    });
    return op.num_outputs() == 1 ? Parts{y} : Parts{y, CastPart(op, scale, x.dtype())};
  });
}

Parts Normalize(Composer& op) {
  constexpr double kLeastNorm = 1e-12;
  const Part x = op.input_part(0);
  const Part norm = op.Add("ReduceL2", {CastPart(op, x, Widened(x.dtype()))},
                           {{"axes", Ints{op.arg<int64_t>("axis")}}});
  return {op.Compute({x, norm}, [&](const Exprs& in) {
    return Cast(Widen(in[0]) / Max(in[1], kLeastNorm), x.dtype());
  })};
}

}  // namespace

DOPPIO_OPERATORS(normalization, registry) {
  registry.Add(
      GroupNormalization("GroupNorm", "group")
          .Arg("group", 32, "The number of groups. It divides the channels.")
          .Composite([](Composer& op) { return NormalizeGroups(op, op.arg<int64_t>("group")); }));
  registry.Add(GroupNormalization("InstanceNorm", "channel").Composite([](Composer& op) {
    const int64_t channels = op.input(0).shape[ChannelAxis(op)];
    Require(channels > 0, "the input has no channels");
    return NormalizeGroups(op, channels);
  }));
  registry.Add(Schema("LRN")
                   .Doc("Local response normalization: X / scale^beta.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .OptionalOutput("scale", "bias + alpha / size * the window's sum of squares.")
                   .RequiredArg("size", {ArgumentKind::kInt},
                                "The channels in a window. An even one reaches further ahead.")
                   .RequiredArg("alpha", {ArgumentKind::kFloat}, "The weight of the squares.")
                   .RequiredArg("beta", {ArgumentKind::kFloat}, "The exponent.")
                   .Arg("bias", 1.0F, "The scale of a window of zeros.")
                   .Arg("order", "NCHW", "NCHW or NHWC.")
                   .Composite(LocalResponse)
                   .Gradient(Differentiate));
  registry.Add(
      Schema("Normalize")
          .Doc("X over its Euclidean norm along a dimension, or over 1e-12 if that is more.")
          .Input("X", kFloatTypes)
          .Output("Y")
          .Arg("axis", -1, "The dimension.")
          .Composite(Normalize)
          .Gradient(Differentiate));
}

}  // namespace doppio
