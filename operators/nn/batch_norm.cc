#include <string>
#include <utility>

#include "doppio/operators/parts.h"

namespace doppio {
namespace {

// The input `index`, which has one element for each of X's channels, in the dtype of the
// arithmetic.
Part PerChannel(Composer& op, int index) {
  const TensorSpec& x = op.input(0);
  const int64_t channels = x.shape[ChannelAxis(op)];
  const Part part = op.input_part(index);
  Require(part.spec.size() == channels, "input ", index, " has the shape ", part.shape(),
          ", but X has ", channels, " channels in the order ", op.argument("order"));
  Require(Widened(part.dtype()) == Widened(x.dtype), "X is ", x.dtype, " and input ", index, " is ",
          part.dtype(), "; convert one with Cast");
  return op.Derive([&] { return CastPart(op, op.Reshape(part, {channels}), Widened(x.dtype)); });
}

// In this form the runtime folds it into a convolution before it.
Part ScaleAndShift(Composer& op, const Part& scale, const Part& shift) {
  const Part x = op.input_part(0);
  Shape shape(x.rank(), 1);
  shape[ChannelAxis(op)] = scale.spec.size();
  return op.Compute({x, scale, shift}, [&](const Exprs& in) {
    return Cast(Widen(in[0]) * Reshape(in[1], shape) + Reshape(in[2], shape), x.dtype());
  });
}

Parts NormalizeWithRunningStatistics(Composer& op) {
  Require(op.num_outputs() == 1, "with `is_test` it has one output");
  const Part scale = op.Derive([&] {
    return op.Compute({PerChannel(op, 1), PerChannel(op, 4)}, [&](const Exprs& in) {
      return in[0] / Sqrt(in[1] + op.arg<float>("epsilon"));
    });
  });
  const Part shift = op.Derive([&] {
    return op.Compute({PerChannel(op, 2), PerChannel(op, 3), scale},
                      [](const Exprs& in) { return in[0] - in[1] * in[2]; });
  });
  return {ScaleAndShift(op, scale, shift)};
}

Schema ChannelOperator(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kFloatTypes, "[N, C, ...]")
      .Input("scale", kFloatTypes, "[C]")
      .Input("bias", kFloatTypes, "[C]")
      .Output("Y")
      .Arg("order", std::string("NCHW"), "Or NHWC, with the channels last.");
}

}  // namespace

DOPPIO_OPERATORS(batch_norm, registry) {
  registry.Add(ChannelOperator("AffineChannel", "X * scale + bias, for each channel.")
                   .IgnoredArgs({"is_learnable"})
                   .Composite([](Composer& op) {
                     return Parts{ScaleAndShift(op, PerChannel(op, 1), PerChannel(op, 2))};
                   }));
  registry.Add(
      ChannelOperator("SpatialBN",
                      "Batch normalization: (X - mean) / sqrt(var + epsilon) * scale + bias, for "
                      "each channel.")
          .Input("mean", kFloatTypes, "[C]")
          .Input("var", kFloatTypes, "[C]")
          .Arg("is_test", 0, "Must be 1: the given statistics are used.")
          .Arg("epsilon", 1e-5F, "Added to the variance.")
          .IgnoredArgs({"momentum", "num_batches", "spatial"})
          .Composite([](Composer& op) {
            Require(op.arg<bool>("is_test"),
                    "it runs only with the given statistics; add arg { name: \"is_test\" i: 1 }");
            return NormalizeWithRunningStatistics(op);
          }));
}

}  // namespace doppio
