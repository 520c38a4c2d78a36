// Reductions, rankings and losses.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

// Writes the reduction of x that the node's axes ask for into `y`.
void Reduce(Node& node, const std::string& type, const std::string& x, const std::string& y) {
  Strings inputs = {x};
  Arguments arguments = {{"keepdims", node.Flag("keepdims", true)}};
  if (node.opset() < (node.type() == "ReduceSum" ? 13 : 18)) {
    arguments.merge(node.Pass({"axes"}, ArgumentKind::kInts));
  } else {
    if (node.Flag("noop_with_empty_axes")) arguments["empty_axes_reduce_all"] = false;
    if (const std::optional<Ints> axes = node.constant_ints(1)) {
      arguments["axes"] = *axes;
    } else if (node.has_input(1)) {
      inputs.push_back(node.input(1));
    }
  }
  node.Add(type, inputs, {y}, arguments);
}

void SameReduction(Node& node) { Reduce(node, node.type(), node.input(0), node.output(0)); }

void ReduceSumSquare(Node& node) {
  node.ComputeWide();
  Reduce(node, "ReduceSum", node.Add("Sqr", {node.input(0)}), node.output(0));
}

void ReduceLogSum(Node& node) {
  node.ComputeWide();
  const std::string sum = node.NewBlob();
  Reduce(node, "ReduceSum", node.input(0), sum);
  node.Emit("Log", {sum});
}

void ArgExtreme(Node& node) {
  node.Emit(node.type(), node.inputs(),
            {{"axis", node.Int("axis", 0)},
             {"keepdims", node.Flag("keepdims", true)},
             {"last", node.opset() >= 12 && node.Flag("select_last_index")}});
}

// The results are always sorted, which `sorted: 0` allows.
void TopK(Node& node) {
  Arguments arguments = {{"axis", node.Int("axis", -1)}, {"pad", false}};
  if (node.opset() < 10) arguments["k"] = node.Int("k");
  if (node.opset() >= 11) {
    arguments["largest"] = node.Flag("largest", true);
    node.Ignore("sorted");
  }
  node.Add("TopK", node.inputs(), {node.output(0), node.output(1)}, arguments);
}

void Cumulative(Node& node) {
  node.Emit(node.type(), node.inputs(),
            node.Pass({"axis", "exclusive", "reverse"}, ArgumentKind::kInt));
}

void EmitLikelihoodLoss(Node& node, const std::string& log_probabilities) {
  const std::string reduction = node.Choice("reduction", {"mean", "sum", "none"});
  const Arguments classes = {{"dims", Ints{1}}};
  const std::string zero = node.Like(0, log_probabilities);
  std::string target = node.Add("Cast", {node.input(1)}, {{"to", "int64"}});
  std::string is_ignored = node.Add("ConstantFill", {target}, {{"dtype", "bool"}});
  if (node.has("ignore_index")) {
    is_ignored = node.Add("EQ", {target, node.Scalar(node.Int("ignore_index"))});
    target = node.Add("Where", {is_ignored, node.Scalar(0), target});
  }
  const std::string weight = node.has_input(2) ? node.Add("Gather", {node.input(2), target})
                                               : node.Like(1, log_probabilities);
  const std::string picked =
      node.Add("GatherElements", {log_probabilities, node.Add("ExpandDims", {target}, classes)},
               {{"axis", 1}});
  const std::string term = node.Add("Negative", {node.Add("Squeeze", {picked}, classes)});
  const Strings loss = {is_ignored, zero, node.Add("Mul", {term, weight})};
  if (reduction == "none") return node.Emit("Where", loss);
  if (reduction == "sum") return node.Emit("SumElements", {node.Add("Where", loss)});
  node.Emit("Div", {node.Add("SumElements", {node.Add("Where", loss)}),
                    node.Add("SumElements", {node.Add("Where", {is_ignored, zero, weight})})});
}

void NegativeLogLikelihoodLoss(Node& node) {
  node.ComputeWide();
  EmitLikelihoodLoss(node, node.input(0));
}

void SoftmaxCrossEntropyLoss(Node& node) {
  node.ComputeWide(2);
  const std::string log_probabilities = AlongAxis(node, "LogSoftmax", node.input(0), 1);
  if (node.has_output(1)) node.Add("Alias", {log_probabilities}, {node.output(1)}, {});
  EmitLikelihoodLoss(node, log_probabilities);
}

}  // namespace

Translators ReductionTranslators() {
  return {
      {"ArgMax", 1, ArgExtreme},
      {"ArgMin", 1, ArgExtreme},
      {"CumProd", 26, Cumulative},
      {"CumSum", 11, Cumulative},
      {"LogCumSumExp", 29, Cumulative},
      {"NegativeLogLikelihoodLoss", 12, NegativeLogLikelihoodLoss},
      {"ReduceL1", 1, SameReduction},
      {"ReduceL2", 1, SameReduction},
      {"ReduceLogSum", 1, ReduceLogSum},
      {"ReduceLogSumExp", 1, SameReduction},
      {"ReduceMax", 1, SameReduction},
      {"ReduceMean", 1, SameReduction},
      {"ReduceMin", 1, SameReduction},
      {"ReduceProd", 1, SameReduction},
      {"ReduceSum", 1, SameReduction},
      {"ReduceSumSquare", 1, ReduceSumSquare},
      {"SoftmaxCrossEntropyLoss", 12, SoftmaxCrossEntropyLoss},
      {"TopK", 1, TopK},
  };
}

}  // namespace doppio::onnx
