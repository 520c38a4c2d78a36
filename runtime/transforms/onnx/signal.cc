// Fourier transforms, and the windows for them.

#include <numbers>

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

void Dft(Node& node) {
  Arguments arguments = node.Pass({"inverse", "onesided"}, ArgumentKind::kInt);
  Strings inputs = {node.input(0), node.input_or_none(1)};
  if (node.opset() < 20) {
    arguments["axis"] = node.Int("axis", 1);
  } else if (node.has_input(2)) {
    inputs.push_back(node.input(2));
  }
  node.Emit("DFT", inputs, arguments);
}

void Stft(Node& node) {
  node.Emit("STFT", {node.input(0), node.input(1), node.input_or_none(2), node.input_or_none(3)},
            node.Pass({"onesided"}, ArgumentKind::kInt));
}

// The sum over k of weights[k] cos(2 pi k n / period).
void EmitCosineWindow(Node& node, const std::vector<double>& weights) {
  const auto real = [&](const std::string& x) {
    return node.Add("Cast", {x}, {{"to", "float64"}});
  };
  const std::string size = real(node.input(0));
  const std::string period =
      node.Flag("periodic", true) ? size : node.Add("Sub", {size, node.Like(1, size)});
  const std::string turns = node.Add("Div", {real(node.Add("Range", {node.input(0)})), period});
  Strings terms;
  for (const double weight : weights) {
    const std::string angle = node.Add(
        "Mul", {turns, node.Like(2 * std::numbers::pi * static_cast<double>(terms.size()), size)});
    terms.push_back(node.Add("Mul", {node.Add("Cos", {angle}), node.Like(weight, size)}));
  }
  node.Emit("Cast", {node.Add("Sum", terms)}, {{"to", DTypeAttribute(node, "output_datatype", 1)}});
}

void HammingWindow(Node& node) {
  if (node.opset() < 29) return EmitCosineWindow(node, {25.0 / 46, -21.0 / 46});
  EmitCosineWindow(node, {node.Float("alpha", 0.54F), -node.Float("beta", 0.46F)});
}

}  // namespace

Translators SignalTranslators() {
  return {{"BlackmanWindow", 17, [](Node& node) { EmitCosineWindow(node, {0.42, -0.5, 0.08}); }},
          {"DFT", 17, Dft},
          {"HammingWindow", 17, HammingWindow},
          {"HannWindow", 17, [](Node& node) { EmitCosineWindow(node, {0.5, -0.5}); }},
          {"STFT", 17, Stft}};
}

}  // namespace doppio::onnx
