// The two ends of Caffe2's style-transfer nets.

#include <algorithm>

#include "doppio/core/net.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

constexpr int64_t kColours = 3;
constexpr float kNoiseDeviation = 10;
constexpr int64_t kNoiseSize = 491;

Part Mean(Composer& op) {
  Require(op.input(1).size() == kColours, "the mean needs one value for each of 3 colours");
  return op.Reshape(op.input_part(1), {kColours});
}

// The noise repeats through each image, colour by colour and pixel by pixel.
Part Noise(Composer& op, int64_t height, int64_t width) {
  const int64_t period = op.input(2).size();
  const int64_t count = height * width * kColours;
  Require(period > 0, "the noise is empty");
  const int64_t repeats = (count + period - 1) / period;
  const Part rows = op.Expand(op.Reshape(op.input_part(2), {period}), {repeats, period});
  return op.Reshape(op.Slice(op.Reshape(rows, {repeats * period}), 0, 0, count),
                    {height, width, kColours});
}

Parts Preprocess(Composer& op) {
  const Shape& shape = op.input(0).shape;
  Require(shape.size() == 4 && shape[3] == 4, "the images must have the shape [N,H,W,4]");
  const Part colours = op.Slice(op.input_part(0), 3, 0, kColours);
  const Part centred =
      op.Compute({colours, Mean(op), Noise(op, shape[1], shape[2])},
                 [](const Exprs& in) { return Cast(in[0], DType::kFloat32) - in[1] + in[2]; });
  return {op.Transpose(centred, {0, 3, 1, 2})};
}

Parts Deprocess(Composer& op) {
  const Shape& shape = op.input(0).shape;
  Require(shape.size() == 4 && shape[1] == kColours, "the images must have the shape [N,3,H,W]");
  const Part pixels = op.Transpose(op.input_part(0), {0, 2, 3, 1});
  const Part colours = op.Compute({pixels, Mean(op)}, [](const Exprs& in) {
    return Cast(Clamp(in[0] + in[1], 0, 255), DType::kUInt8);
  });
  const Part opaque = op.Compute({}, [&](const Exprs&) {
    return BroadcastTo(Cast(255, DType::kUInt8), {shape[0], shape[2], shape[3], 1});
  });
  return {op.Concat({colours, opaque}, 3)};
}

// Caffe2's operator reads its noise from the workspace, and draws it if it is not there.
Operator NoiseFill(const Operator& preprocess) {
  return {.type = "GaussianFill",
          .outputs = {"__CAFFE2_STYLIZER_NOISE__"},
          .arguments = {{"shape", Ints{preprocess.ArgumentOr("noise_size", kNoiseSize)}},
                        {"std", preprocess.ArgumentOr("noise_std", kNoiseDeviation)}}};
}

}  // namespace

DOPPIO_OPERATORS(stylizer, registry) {
  constexpr DTypeSet kFloat = {DType::kFloat32};
  registry.Add(Schema("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
                   .Doc("Turns BGRA pixels into planes of floats, less the mean and with noise.")
                   .Input("X", {DType::kUInt8}, "[N,H,W,4].")
                   .Input("mean", kFloat, "[3].")
                   .OptionalInput("noise", kFloat,
                                  "By default the blob `__CAFFE2_STYLIZER_NOISE__`, which is drawn "
                                  "if the workspace lacks it.")
                   .Output("Y", "[N,3,H,W].")
                   .Arg("noise_std", kNoiseDeviation, "The deviation of the noise that is drawn.")
                   .Arg("noise_size", kNoiseSize, "How many values are drawn.")
                   .KeptInput(NoiseFill)
                   .Composite(Preprocess));
  registry.Add(Schema("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
                   .Doc("Adds the mean to planes of floats, and packs them as opaque BGRA pixels.")
                   .Input("X", kFloat, "[N,3,H,W].")
                   .Input("mean", kFloat, "[3].")
                   .Output("Y", "[N,H,W,4].")
                   .Composite(Deprocess));
}

}  // namespace doppio
