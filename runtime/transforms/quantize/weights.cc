#include "doppio/runtime/transforms/quantize/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "doppio/core/base/text.h"
#include "doppio/runtime/runner.h"

namespace doppio::quantize {
namespace {

constexpr double kLargestWeight = 127;
// With more, a sum of products could overflow int32.
constexpr int64_t kMostTerms = std::numeric_limits<int32_t>::max() / (255 * 127);

bool IsFloat32(const Tensor& tensor) {
  return tensor.defined() && tensor.dtype() == DType::kFloat32;
}

bool HasChannelsLast(const Operator& op) {
  return Lowercase(op.ArgumentOr<std::string>("order", "")) == "nhwc";
}

float Finite(double value) {
  Require(std::abs(value) <= std::numeric_limits<float>::max(), "its weights hold ", value,
          ", with any batch norm folded in");
  return static_cast<float>(value);
}

float UsableScale(double scale) {
  return std::max(Finite(scale), std::numeric_limits<float>::min());
}

Arguments QuantizedFillArguments(const Tensor& tensor) {
  const auto& [scales, zero_points, axis] = tensor.quantization();
  if (axis < 0) return {{"Y_scale", scales[0]}, {"Y_zero_point", zero_points[0]}};
  return {{"Y_scale", scales},
          {"Y_zero_point", Ints(zero_points.begin(), zero_points.end())},
          {"axis", axis}};
}

}  // namespace

std::string LayerWeights::Obstacle(const Dataflow& flow, int op) {
  for (int i = 1; i < std::ssize(flow.reads[op]); ++i) {
    const Version& weight = flow.input(op, i);
    if (weight.is_fed) return Quoted(weight.blob) + " is in the calibration data, so it may vary";
    if (!weight.constant.defined()) return Quoted(weight.blob) + " is not a constant";
    if (!IsFloat32(weight.constant)) return Quoted(weight.blob) + " is not float32";
  }
  const Tensor& filter = flow.input(op, 1).constant;
  if (filter.rank() < 2 || filter.size() == 0 ||
      flow.net.operators[op].ArgumentOr<int64_t>("axis_w", 1) != 1 ||
      (flow.reads[op].size() > 2 && flow.input(op, 2).constant.size() != filter.shape()[0])) {
    return "its weights do not have one row for each output channel";
  }
  return filter.size() / filter.shape()[0] > kMostTerms ? "its sums could overflow int32" : "";
}

LayerWeights::LayerWeights(const Dataflow& flow, int op)
    : filter_(flow.input(op, 1).constant),
      gains_(filter_.shape()[0], 1),
      biases_(filter_.shape()[0], 0) {
  const Operator& layer = flow.net.operators[op];
  const bool is_fc = layer.type == "FC";
  rank_ = is_fc ? std::clamp<int64_t>(layer.ArgumentOr<int64_t>("axis", 1), -1, kMaxRank) + 1
                : filter_.rank();
  channel_axis_ = is_fc || HasChannelsLast(layer) ? rank_ - 1 : 1;
  if (layer.inputs.size() > 2)
    std::ranges::copy(flow.input(op, 2).constant.ToVector<float>(), biases_.begin());
}

// The operator's own definition tells its gain and its shift: it is run on zeros and on ones.
bool LayerWeights::Fold(const Dataflow& flow, int op, int version) {
  const Operator& next = flow.net.operators[op];
  const bool is_norm = next.type == "AffineChannel" ||
                       (next.type == "SpatialBN" && next.ArgumentOr<bool>("is_test"));
  if (rank_ == 0 || (is_norm ? flow.reads[op][0] != version ||
                                   channel_axis_ != (HasChannelsLast(next) ? rank_ - 1 : 1)
                             : next.type != "Add" && next.type != "Mul"))
    return false;
  Workspace operands;
  for (const int id : flow.reads[op]) {
    const Version& operand = flow.versions[id];
    if (id == version) continue;
    if (!IsFloat32(operand.constant)) return false;
    operands.Feed(operand.blob, operand.constant.Cast(DType::kFloat64));
  }
  Shape shape(rank_, 1);
  shape[channel_axis_] = std::ssize(gains_);
  std::array<std::vector<double>, 2> results;
  try {
    Runner runner({.operators = {next}}, {.device = kCpu, .threads = 1});
    for (const int x : {0, 1}) {
      Workspace probe = operands.Child();
      probe.Feed(flow.versions[version].blob,
                 Tensor::From(shape, std::vector<double>(gains_.size(), x)));
      runner.Run(probe);
      if (probe.Fetch(next.outputs[0]).shape() != shape) return false;
      results[x] = probe.Fetch(next.outputs[0]).ToVector<double>();
    }
  } catch (const Error&) {
    return false;  // Its operand varies along more than the channels.
  }
  for (size_t c = 0; c < gains_.size(); ++c) {
    const double gain = results[1][c] - results[0][c];
    gains_[c] *= gain;
    biases_[c] = biases_[c] * gain + results[0][c];
  }
  return true;
}

Tensor LayerWeights::Filter() const {
  const Floats weights = filter_.ToVector<float>();
  const size_t terms = weights.size() / gains_.size();
  const Tensor stored({DType::kInt8, filter_.shape()});
  int8_t* next = stored.data<int8_t>();
  Quantization quantization = {.zero_points = std::vector<int32_t>(gains_.size()), .axis = 0};
  for (size_t c = 0; c < gains_.size(); ++c) {
    const std::span row = std::span(weights).subspan(c * terms, terms);
    float largest = 0;
    for (const float weight : row)
      largest = std::max(largest, Finite(std::abs(weight * gains_[c])));
    const float scale = largest == 0 ? 1 : UsableScale(largest / kLargestWeight);
    quantization.scales.push_back(scale);
    const double factor = gains_[c] / scale;
    for (const float weight : row) *next++ = static_cast<int8_t>(std::lrint(weight * factor));
  }
  return stored.View({DType::kQInt8, stored.shape(), quantization}, stored.strides());
}

Tensor LayerWeights::Bias() const {
  Floats biases(biases_.size());
  std::ranges::transform(biases_, biases.begin(), Finite);
  return Tensor::From({std::ssize(biases)}, biases);
}

Tensor ExactScalar(const Tensor& scalar) {
  const float value = Finite(scalar.ToVector<float>()[0]);
  Tensor stored(
      {DType::kQUInt8, scalar.shape(), {{UsableScale(std::abs(value))}, {value < 0 ? 1 : 0}}});
  *stored.data<uint8_t>() = value > 0 ? 1 : 0;
  return stored;
}

Operator FillOf(const std::string& blob, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  Operator fill = {.type = "GivenTensorFill", .outputs = {blob}};
  const Tensor stored =
      tensor.View({StorageOf(dtype), tensor.shape()}, tensor.strides()).Contiguous();
  if (kQuantizedTypes.contains(dtype)) {
    fill.type = dtype == DType::kQInt32 ? "Int8GivenIntTensorFill" : "Int8GivenTensorFill";
    fill.arguments = QuantizedFillArguments(tensor);
  }
  fill.arguments["shape"] = tensor.shape();
  if (dtype != DType::kFloat32 && dtype != DType::kQUInt8 && dtype != DType::kQInt32)
    fill.arguments["dtype"] = std::string(Name(dtype));
  if (fill.type == "Int8GivenTensorFill") {
    const auto* bytes = static_cast<const char*>(stored.raw_data());
    fill.arguments["values"] = std::string(bytes, bytes + stored.bytes());
  } else if (kFloatTypes.contains(dtype)) {
    const Tensor floats = stored.Cast(DType::kFloat32);
    Require(dtype != DType::kFloat64 ||
                floats.Cast(dtype).ToVector<double>() == stored.ToVector<double>(),
            Quoted(blob),
            " is float64, and an init net holds only float32 values; make it an "
            "input, by putting it in the calibration data");
    fill.arguments["values"] = floats.ToVector<float>();
  } else {
    fill.arguments["values"] = stored.Cast(DType::kInt64).ToVector<int64_t>();
  }
  return fill;
}

}  // namespace doppio::quantize
