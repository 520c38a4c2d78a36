// Operators that take or give indices.

#include "doppio/runtime/transforms/onnx/dequantized.h"

namespace doppio::onnx {
namespace {

Arguments Axis(Node& node, int64_t fallback) { return {{"axis", node.Int("axis", fallback)}}; }

void Gather(Node& node) {
  if (TryQuantizedGather(node, node.Int("axis", 0))) return;
  node.Emit("Gather", node.inputs(), {{"axis", node.Int("axis", 0)}, {"wrap_indices", true}});
}

void GatherND(Node& node) {
  node.Emit("GatherND", node.inputs(),
            {{"batch_dims", node.opset() >= 12 ? node.Int("batch_dims", 0) : 0}});
}

void Scatter(Node& node) {
  const bool by_tuples = node.type() == "ScatterND";
  Arguments arguments = by_tuples ? Arguments{} : Axis(node, 0);
  if (node.opset() >= 16)
    arguments["reduction"] = node.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  node.Emit(by_tuples ? "ScatterND" : "ScatterElements", node.inputs(), arguments);
}

void OneHot(Node& node) {
  const auto integers = [&](int index) {
    return node.Add("Cast", {node.input(index)}, {{"to", "int64"}});
  };
  Arguments arguments = Axis(node, -1);
  arguments["wrap_indices"] = node.opset() >= 11;
  node.Emit("OneHotAlongAxis", {integers(0), integers(1), node.input(2)}, arguments);
}

void Compress(Node& node) {
  const std::string places = node.Add("FlattenToVec", {node.Add("NonZero", {node.input(1)})});
  const std::string x =
      node.has("axis") ? node.input(0) : node.Add("FlattenToVec", {node.input(0)});
  node.Emit("Gather", {x, places}, Axis(node, 0));
}

void Unique(Node& node) {
  const std::string x =
      node.has("axis") ? node.input(0) : node.Add("FlattenToVec", {node.input(0)});
  const Arguments axis = Axis(node, 0);
  const std::string slices =
      node.Add("MoveAxis", {x}, {{"source", axis.at("axis")}, {"destination", 0}});
  const std::string firsts = node.output(1);
  node.Add("FindUnique", {slices}, {firsts, node.output(2), node.output(3)},
           {{"sorted", node.Flag("sorted", true)}});
  node.Emit("Gather", {x, firsts}, axis);
}

void NonMaxSuppression(Node& node) {
  const auto threshold = [&](int index) {
    return node.has_input(index) ? node.input(index) : node.Constant(Tensor::From<float>({}, {0}));
  };
  Strings inputs = {node.input(0), node.input(1),
                    node.has_input(2) ? node.input(2) : node.Scalar(0), threshold(3)};
  if (node.has_input(4)) inputs.push_back(node.input(4));
  node.Emit("NonMaxSuppression", inputs, {{"centers", node.Flag("center_point_box")}});
}

void ReverseSequence(Node& node) {
  node.Emit("ReverseSequence", node.inputs(),
            node.Pass({"batch_axis", "time_axis"}, ArgumentKind::kInt));
}

}  // namespace

Translators IndexingTranslators() {
  return {
      {"Compress", 9, Compress},
      {"Gather", 1, Gather},
      {"GatherElements", 11,
       [](Node& node) { node.Emit("GatherElements", node.inputs(), Axis(node, 0)); }},
      {"GatherND", 11, GatherND},
      {"NonMaxSuppression", 10, NonMaxSuppression},
      {"NonZero", 9, Same},
      {"OneHot", 9, OneHot},
      {"ReverseSequence", 10, ReverseSequence},
      {"Scatter", 9, Scatter},
      {"ScatterElements", 11, Scatter},
      {"ScatterND", 11, Scatter},
      {"Unique", 11, Unique},
  };
}

}  // namespace doppio::onnx
