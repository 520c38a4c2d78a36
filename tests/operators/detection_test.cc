#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "doppio/runtime/runner.h"
#include "doppio/tests/support/devices.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

Tensor Shaped(Shape shape, const Floats& values) { return Tensor::From(std::move(shape), values); }

class Detection : public TargetTest {
 protected:
  std::vector<Floats> Run(const std::string& type, const std::vector<Tensor>& inputs, int outputs,
                          const Arguments& arguments = {}) {
    Operator op = {.type = type, .arguments = arguments};
    for (const Tensor& input : inputs)
      workspace_.Feed(op.inputs.emplace_back(StrCat('x', op.inputs.size())), input);
    for (int i = 0; i < outputs; ++i) op.outputs.push_back(StrCat('y', i));
    Runner({.operators = {op}}, options()).Run(workspace_);
    std::vector<Floats> results;
    results.reserve(outputs);
    for (const auto& name : op.outputs)
      results.push_back(workspace_.Fetch(name).Cast(DType::kFloat32).ToVector<float>());
    return results;
  }

  Workspace workspace_;
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Detection);

constexpr int kHeight = 6;
constexpr int kWidth = 9;

// The weight of each cell along one axis of a bin: the mean of a tent around each sample.
std::vector<double> CellWeights(double from, double to, int bins, int bin, int size, int ratio,
                                bool aligned) {
  const double start = from - (aligned ? 0.5 : 0);
  const double length = (aligned ? to - from : std::max(to - from, 1.0)) / bins;
  const int samples = ratio > 0 ? ratio : static_cast<int>(std::ceil(length));
  std::vector<double> weights(size);
  for (int s = 0; s < samples; ++s) {
    const double at = start + (bin + (s + 0.5) / samples) * length;
    for (int cell = 0; cell < size && at >= -1 && at <= size; ++cell) {
      weights[cell] +=
          std::max(0.0, 1 - std::abs(std::clamp(at, 0.0, size - 1.0) - cell)) / samples;
    }
  }
  return weights;
}

Floats PlainRoiAlign(const Floats& x, int channels, const Floats& rois, int ratio, bool aligned) {
  Floats y;
  for (const float* roi = rois.data(); roi < rois.data() + rois.size(); roi += 5) {
    for (int bin = 0; bin < channels * 6; ++bin) {
      const auto rows =
          CellWeights(roi[2] / 2, roi[4] / 2, 2, bin % 6 / 3, kHeight, ratio, aligned);
      const auto columns = CellWeights(roi[1] / 2, roi[3] / 2, 3, bin % 3, kWidth, ratio, aligned);
      const float* plane = &x[(static_cast<int>(roi[0]) * channels + bin / 6) * kHeight * kWidth];
      double sum = 0;
      for (int i = 0; i < kHeight * kWidth; ++i)
        sum += rows[i / kWidth] * columns[i % kWidth] * plane[i];
      y.push_back(static_cast<float>(sum));
    }
  }
  return y;
}

TEST_P(Detection, RoIAlignMatchesAPlainReference) {
  const Floats rois = {1, 1.3, 2.1, 14.7, 9.9, 0, -7.1, -3.3, 25.3, 17.9, 1, 4.1, 4.2, 4.7, 4.3};
  std::mt19937 random(1);
  for (const int channels : {1, 37, 300}) {
    Floats x(2 * channels * kHeight * kWidth);
    for (float& value : x) value = std::uniform_real_distribution<float>(-1, 1)(random);
    for (const auto& [ratio, aligned] : {std::pair{0, false}, {2, true}, {-1, true}}) {
      const auto y =
          Run("RoIAlign", {Shaped({2, channels, kHeight, kWidth}, x), Shaped({3, 5}, rois)}, 1,
              {{"pooled_h", 2},
               {"pooled_w", 3},
               {"spatial_scale", 0.5},
               {"sampling_ratio", ratio},
               {"aligned", aligned}});
      EXPECT_THAT(y[0],
                  Pointwise(FloatNear(1e-5), PlainRoiAlign(x, channels, rois, ratio, aligned)));
    }
  }
}

TEST_P(Detection, RoIAlignRefusesRegionsThatAreNotThere) {
  for (const Floats& roi : {Floats{1, 0, 0, 1, 1}, {0, 0, 0, NAN, 1}, {0, 0, 0, 1e30, 1}}) {
    EXPECT_THAT([&] { Run("RoIAlign", {Shaped({1, 1, 1, 1}, {1}), Shaped({1, 5}, roi)}, 1); },
                ThrowsMessage<Error>(HasSubstr("a region names an image")));
  }
}

TEST_P(Detection, BBoxTransformMovesScalesAndClips) {
  const auto y = Run("BBoxTransform",
                     {Shaped({2, 5}, {0, 10, 10, 20, 30, 1, 20, 20, 40, 60}),
                      Shaped({2, 4}, {0.5, 0, 0, std::log(2.0F), 9, 0, 0, 0}),
                      Shaped({3, 3}, {100, 100, 1, 80, 60, 2, 1, 1, 1})},
                     2, {{"legacy_plus_one", false}});
  EXPECT_THAT(y[0], Pointwise(FloatNear(1e-4), Floats{15, 0, 25, 40, 60, 20, 60, 60}));
  EXPECT_THAT(y[1], ElementsAre(1, 1, 0));
}

TEST_P(Detection, GenerateProposalsKeepsTheBestOfOverlappingAnchors) {
  const auto y = Run("GenerateProposals",
                     {Shaped({1, 1, 1, 3}, {0.5, 0.9, 0.7}),
                      Shaped({1, 4, 1, 3}, {0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0}),
                      Shaped({1, 3}, {100, 100, 1}), Shaped({1, 4}, {0, 0, 20, 20})},
                     2, {{"spatial_scale", 0.5}, {"legacy_plus_one", false}});
  EXPECT_THAT(y[0], ElementsAre(0, 2, 0, 22, 20, 0, 24, 0, 44, 20));
  EXPECT_THAT(y[1], ElementsAre(0.9F, 0.7F));
}

TEST_P(Detection, BoxWithNmsLimitSuppressesWithinEachClass) {
  const std::vector<Tensor> inputs = {Shaped({3, 3}, {0, 0.6, 0.3, 0, 0.8, 0.01, 0, 0.5, 0.01}),
                                      Shaped({3, 4}, {0, 0, 10, 10, 0, 0, 10, 20, 50, 50, 60, 60})};
  Arguments arguments = {{"cls_agnostic_bbox_reg", true}, {"legacy_plus_one", false}};
  const auto y = Run("BoxWithNMSLimit", inputs, 6, arguments);
  EXPECT_THAT(y[0], ElementsAre(0.8F, 0.5F, 0.3F));
  EXPECT_THAT(y[2], ElementsAre(1, 1, 2));
  EXPECT_THAT(y[4], ElementsAre(1, 2, 0));
  EXPECT_THAT(y[5], ElementsAre(0, 2, 1));

  arguments["soft_nms_enabled"] = true;
  EXPECT_THAT(Run("BoxWithNMSLimit", inputs, 3, arguments)[0], ElementsAre(0.8F, 0.5F, 0.3F, 0.3F));
  EXPECT_THAT(
      [&] { Run("BoxWithNMSLimit", {inputs[0], inputs[1], Shaped({2}, {2, 2})}, 3, arguments); },
      ThrowsMessage<Error>(HasSubstr("add up to the 3 boxes")));
}

TEST_P(Detection, TheStylizerPairUsesTheWorkspacesNoiseOrDrawsItOnce) {
  const std::string preprocess = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess";
  const Tensor pixels = Tensor::From<uint8_t>({1, 1, 2, 4}, {10, 20, 30, 0, 40, 50, 250, 0});
  const Tensor mean = Shaped({3}, {1, 2, 3});
  EXPECT_EQ(Run(preprocess, {pixels, mean}, 1),
            Run(preprocess, {pixels, mean}, 1, {{"noise_std", 1.0}}));

  workspace_.Feed("__CAFFE2_STYLIZER_NOISE__", Shaped({4}, {0.5, -30, 0, 9}));
  const Floats planes = Run(preprocess, {pixels, mean}, 1)[0];
  EXPECT_THAT(planes, ElementsAre(9.5, 48, -12, 48.5, 27, 217));
  EXPECT_THAT(
      Run("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", {Shaped({1, 3, 1, 2}, planes), mean}, 1)[0],
      ElementsAre(10, 0, 30, 255, 49, 50, 220, 255));
}

}  // namespace
}  // namespace doppio::test
