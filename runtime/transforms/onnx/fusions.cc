// What ONNX Runtime's optimizer fuses, written out again. The compiler fuses it in its own way.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

std::string PlusInput(Node& node, const std::string& x, int index) {
  return node.has_input(index) ? node.Add("Add", {x, node.input(index)}) : x;
}

void BiasedGelu(Node& node) {
  node.ComputeWide();
  node.Emit("Gelu", {PlusInput(node, node.input(0), 1)},
            {{"fast_gelu", node.name() == "FastGelu"}});
}

void QuickGelu(Node& node) {
  node.ComputeWide();
  const std::string x = node.input(0);
  node.Emit(
      "Mul",
      {x, node.Add("Sigmoid", {node.Add("Scale", {x}, {{"scale", node.Float("alpha", 1.702F)}})})});
}

void EmitActivated(Node& node, const std::string& x, const Floats& parameters) {
  const std::string type =
      node.Choice("activation", {"Identity", "Relu", "Tanh", "Sigmoid", "Softplus", "Softsign",
                                 "LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid", "Clip"});
  const Strings names = type == "Clip" ? Strings{"min", "max"} : Strings{"alpha", "beta"};
  Arguments arguments;
  for (size_t i = 0; i < std::min(parameters.size(), names.size()); ++i)
    arguments[names[i]] = parameters[i];
  node.Emit(type == "Identity" ? "Alias" : type, {x}, arguments);
}

void FusedConv(Node& node) {
  Arguments arguments = WindowArguments(node);
  arguments["group"] = node.Int("group", 1);
  Strings inputs = {node.input(0), node.input(1)};
  if (node.has_input(2)) inputs.push_back(node.input(2));
  EmitActivated(node, PlusInput(node, node.Add("Conv", inputs, arguments), 3),
                node.has("activation_params")
                    ? node.Get("activation_params", ArgumentKind::kFloats).as<Floats>()
                    : Floats());
}

void FusedGemm(Node& node) {
  Floats parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (node.has(name)) parameters.push_back(node.Float(name));
  }
  EmitActivated(node, GemmResult(node), parameters);
}

void FusedMatMul(Node& node) {
  const auto operand = [&](int index, const char* flag) {
    return node.Flag(flag)
               ? node.Add("MoveAxis", {node.input(index)}, {{"source", 0}, {"destination", -2}})
               : node.input(index);
  };
  const std::string product = node.Add(
      "BatchMatMul", {operand(0, "transBatchA"), operand(1, "transBatchB")},
      {{"trans_a", node.Flag("transA")}, {"trans_b", node.Flag("transB")}, {"scalar_dot", true}});
  node.Emit("Scale", {product}, {{"scale", node.Float("alpha", 1)}});
}

// The sum that is normalized is also an output, in the dtype of `like`.
void EmitNormOfSum(Node& node, const std::string& sum, int gamma, int sum_output, int like) {
  const Arguments arguments = {{"axis", -1}, {"epsilon", node.Float("epsilon", 1e-12F)}};
  const bool centers = node.name() != "SkipSimplifiedLayerNormalization";
  const auto wide = [&](int index) { return node.Add("Widen", {node.input(index)}); };
  std::string y =
      node.Add("Mul", {node.Add(centers ? "LayerNorm" : "RMSNorm", {sum}, arguments), wide(gamma)});
  if (centers && node.has_input(gamma + 1)) y = node.Add("Add", {y, wide(gamma + 1)});
  node.Emit("CastLike", {y, node.input(like)});
  if (node.has_output(sum_output))
    node.Add("CastLike", {sum, node.input(like)}, {node.output(sum_output)}, {});
}

void SkipNormalization(Node& node) {
  Strings terms;
  for (const int index : {0, 1, node.name() == "SkipLayerNormalization" ? 4 : 3}) {
    if (node.has_input(index)) terms.push_back(node.Add("Widen", {node.input(index)}));
  }
  EmitNormOfSum(node, node.Add("Sum", terms), 2, 3, 0);
}

void EmbedLayerNormalization(Node& node) {
  node.Ignore("mask_index_type");
  const std::string ids = node.input(0);
  const auto rows = [&](int table, const std::string& places) {
    return node.Add("Widen",
                    {node.Add("Gather", {node.input(table), places}, {{"wrap_indices", false}})});
  };
  Strings terms = {
      rows(2, ids),
      rows(3, node.has_input(8) ? node.input(8) : node.Add("Range", {node.SizeAlong(ids, 1)}))};
  if (node.has_input(1)) terms.push_back(rows(4, node.input(1)));
  EmitNormOfSum(node, node.Add("Sum", terms), 5, 2, 2);
  const std::string mask = node.has_input(7) ? node.input(7) : node.Add("ZerosLike", {ids});
  if (node.has_output(1))
    node.Add("ReduceSum", {mask}, {node.output(1)}, {{"axes", Ints{1}}, {"keepdims", false}});
}

}  // namespace

Translators FusionTranslators() {
  return {
      {"com.microsoft.BiasGelu", 1, BiasedGelu},
      {"com.microsoft.EmbedLayerNormalization", 1, EmbedLayerNormalization},
      {"com.microsoft.FastGelu", 1, BiasedGelu},
      {"com.microsoft.FusedConv", 1, FusedConv},
      {"com.microsoft.FusedGemm", 1, FusedGemm},
      {"com.microsoft.FusedMatMul", 1, FusedMatMul},
      {"com.microsoft.Gelu", 1, BiasedGelu},
      {"com.microsoft.QuickGelu", 1, QuickGelu},
      {"com.microsoft.SkipLayerNormalization", 1, SkipNormalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, SkipNormalization},
  };
}

}  // namespace doppio::onnx
