#include "doppio/runtime/transforms/quantize/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "doppio/core/base/text.h"

namespace doppio::quantize {
namespace {

constexpr double kLargestWeight = 127;
// With more, a sum of products could overflow int32.
constexpr int64_t kMostTerms = std::numeric_limits<int32_t>::max() / (255 * 127);

bool IsFloat32(const Tensor& tensor) {
  return tensor.defined() && tensor.dtype() == DType::kFloat32;
}

bool HasChannelsLast(const Operator& op) {
  return Lowercase(ArgumentOr<std::string>(op, "order", "")) == "nhwc";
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
      ArgumentOr<int64_t>(flow.net.operators[op], "axis_w", 1) != 1 ||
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
  rank_ = is_fc ? std::clamp<int64_t>(ArgumentOr<int64_t>(layer, "axis", 1), -1, kMaxRank) + 1
                : filter_.rank();
  channel_axis_ = is_fc || HasChannelsLast(layer) ? rank_ - 1 : 1;
  if (layer.inputs.size() > 2)
    std::ranges::copy(flow.input(op, 2).constant.ToVector<float>(), biases_.begin());
}

bool LayerWeights::Fold(const Dataflow& flow, int op, int version) {
  const Operator& next = flow.net.operators[op];
  if (rank_ == 0) return false;
  if (next.type == "SpatialBN" || next.type == "AffineChannel")
    return flow.reads[op][0] == version && FoldNormalization(flow, op);
  if (next.type != "Add" && next.type != "Mul") return false;
  const bool is_first = flow.reads[op][0] == version;
  return (is_first || !ArgumentOr(next, "broadcast", false)) &&
         FoldArithmetic(next, flow.input(op, is_first ? 1 : 0).constant);
}

bool LayerWeights::FoldNormalization(const Dataflow& flow, int op) {
  const Operator& norm = flow.net.operators[op];
  const bool has_statistics = norm.type == "SpatialBN";
  if (channel_axis_ != (HasChannelsLast(norm) ? rank_ - 1 : 1) || norm.outputs.size() != 1 ||
      (has_statistics && !ArgumentOr(norm, "is_test", false))) {
    return false;
  }
  std::vector<Floats> operands;  // The scale, the bias, and any mean and variance.
  for (int i = 1; i < std::ssize(norm.inputs); ++i) {
    const Tensor& operand = flow.input(op, i).constant;
    if (!IsFloat32(operand) || operand.size() != std::ssize(gains_)) return false;
    operands.push_back(operand.ToVector<float>());
  }
  const double epsilon = ArgumentOr(norm, "epsilon", 1e-5F);
  for (size_t c = 0; c < gains_.size(); ++c) {
    const double gain = operands[0][c] / (has_statistics ? std::sqrt(operands[3][c] + epsilon) : 1);
    gains_[c] *= gain;
    biases_[c] = (biases_[c] - (has_statistics ? operands[2][c] : 0)) * gain + operands[1][c];
  }
  return true;
}

bool LayerWeights::FoldArithmetic(const Operator& op, const Tensor& operand) {
  if (!IsFloat32(operand) || operand.rank() > rank_ || op.arguments.contains("axis_str") ||
      op.arguments.contains("align_axis")) {
    return false;
  }
  const auto axis = ArgumentOr<int64_t>(op, "axis", -1);
  const int64_t channel = channel_axis_ - (axis < 0 ? rank_ - operand.rank() : axis);
  const bool is_per_channel = operand.size() == std::ssize(gains_) && channel >= 0 &&
                              channel < operand.rank() &&
                              operand.shape()[channel] == operand.size();
  if (!is_per_channel && operand.size() != 1) return false;
  const Floats values = operand.ToVector<float>();
  for (size_t c = 0; c < gains_.size(); ++c) {
    const float value = values[c % values.size()];
    if (op.type == "Mul") gains_[c] *= value;
    biases_[c] = op.type == "Mul" ? biases_[c] * value : biases_[c] + value;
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
