// Operators that work element by element.

#include <array>
#include <cmath>
#include <limits>

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

void Renamed(Node& node) {
  static const std::map<std::string_view, std::string> kTypes = {
      {"Neg", "Negative"}, {"Equal", "EQ"},       {"Less", "LT"},
      {"Greater", "GT"},   {"LessOrEqual", "LE"}, {"GreaterOrEqual", "GE"}};
  node.Emit(kTypes.at(node.type()), node.inputs());
}

// The defaults are the same too.
void WithAlpha(Node& node) {
  node.Emit(node.type(), node.inputs(), node.Pass({"alpha"}, ArgumentKind::kFloat));
}

void HardSigmoid(Node& node) {
  node.Emit("HardSigmoid", node.inputs(), node.Pass({"alpha", "beta"}, ArgumentKind::kFloat));
}

void Selu(Node& node) {
  Arguments arguments = node.Pass({"alpha"}, ArgumentKind::kFloat);
  if (node.has("gamma")) arguments["scale"] = node.Float("gamma");
  node.Emit("Selu", node.inputs(), arguments);
}

void Gelu(Node& node) {
  node.Emit("Gelu", node.inputs(),
            {{"fast_gelu", node.Choice("approximate", {"none", "tanh"}) == "tanh"}});
}

void Gated(Node& node) {
  node.ComputeWide();
  const std::string x = node.input(0);
  std::string y;
  if (node.type() == "GeGLU") {
    y = node.Add("Gelu", {x},
                 {{"fast_gelu", node.Choice("approximate", {"none", "tanh"}) == "tanh"}});
  } else {
    const float alpha = node.Float("alpha", 1);
    y = node.Add(
        "Mul",
        {x, node.Add("Sigmoid", {alpha == 1 ? x : node.Add("Scale", {x}, {{"scale", alpha}})})});
  }
  node.Emit(node.type() == "Swish" ? "Alias" : "Mul",
            node.type() == "Swish" ? Strings{y} : Strings{y, node.input(1)});
}

void HardSwish(Node& node) {
  node.ComputeWide();
  const std::string x = node.input(0);
  node.Emit("Mul", {x, node.Add("HardSigmoid", {x}, {{"alpha", 1.0 / 6}})});
}

void Mish(Node& node) {
  node.ComputeWide();
  const std::string x = node.input(0);
  node.Emit("Mul", {x, node.Add("Tanh", {node.Add("Softplus", {x})})});
}

void Celu(Node& node) {
  node.ComputeWide();
  const std::string x = node.input(0);
  const std::string alpha = node.Like(node.Float("alpha", 1), x);
  node.Emit("Mul", {node.Add("Elu", {node.Add("Div", {x, alpha})}), alpha});
  Require(node.Float("alpha", 1) > 0, "an `alpha` that is not positive is not supported");
}

// The slope broadcasts as in NumPy, which that of Caffe2's PRelu does not.
void PRelu(Node& node) {
  const std::string x = node.input(0);
  node.Emit("Where",
            {node.Add("LT", {x, node.Like(0, x)}), node.Add("Mul", {x, node.input(1)}), x});
}

void Shrink(Node& node) {
  const std::string x = node.input(0);
  const std::string wide = node.Add("Cast", {x}, {{"to", "float64"}});
  const auto number = [&](double value) {
    return node.Constant(Tensor::From<double>({}, {value}));
  };
  const float bias = node.Float("bias", 0);
  const float threshold = node.Float("lambd", 0.5F);
  const std::string above = node.Add("Where", {node.Add("GT", {wide, number(threshold)}),
                                               node.Add("Sub", {wide, number(bias)}), number(0)});
  const std::string y = node.Add("Where", {node.Add("LT", {wide, number(-threshold)}),
                                           node.Add("Add", {wide, number(bias)}), above});
  node.Emit("CastLike", {y, x});
}

// Where the bounds cross, ONNX gives the upper one and Caffe2 the lower.
void Clip(Node& node) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (node.opset() < 11) {
    const float high = node.Float("max", kLargest);
    return node.Emit("Clip", {node.input(0)},
                     {{"min", std::min(node.Float("min", -kLargest), high)}, {"max", high}});
  }
  std::string y = node.input(0);
  const std::optional<float> low = node.constant_float(1);
  const std::optional<float> high = node.constant_float(2);
  if (low && high) return node.Emit("Clip", {y}, {{"min", std::min(*low, *high)}, {"max", *high}});
  if (node.has_input(1)) y = node.Add("Max", {y, node.input(1)});
  node.Emit("Min", node.has_input(2) ? Strings{y, node.input(2)} : Strings{y});
}

void Pow(Node& node) {
  // A whole exponent suits a base of any dtype, and any other that of floats, as it must be at
  // first.
  const std::optional<float> exponent = node.constant_float(1);
  if (exponent && node.constant(1).rank() == 0 &&
      (node.opset() < 12 || (*exponent >= 0 && *exponent == std::floor(*exponent)))) {
    return node.Emit("Pow", {node.input(0)}, {{"exponent", *exponent}});
  }
  node.Emit("Power", node.inputs());
}

// `saturate` and `round_mode` are for 8-bit floats alone.
void Cast(Node& node) {
  if (node.opset() >= 24) node.Ignore("round_mode");
  if (node.type() == "Cast" && node.Int("to") == kText && !node.labelled_value(0).labels.empty())
    return node.Bind(0, node.labelled_value(0));
  if (node.opset() >= 19) node.Ignore("saturate");
  if (node.type() == "CastLike") return Same(node);
  const DType to = SupportedDType(node.Int("to"));
  Require(to != DType::kBFloat16 || node.opset() >= 19,
          "bfloat16 is supported from opset 19, before which ONNX's tests truncate to it and "
          "runtimes round");
  node.Emit("Cast", node.inputs(), {{"to", std::string(Name(to))}});
}

void Identity(Node& node) {
  const Value& x = node.labelled_value(0);
  if (x.stored.tensor.defined() || x.deferred != nullptr || !x.labels.empty())
    return node.Bind(0, x);
  Assign(node, node.input(0), node.output(0));
}

void IsInf(Node& node) {
  node.Emit("IsInf", node.inputs(),
            node.Pass({"detect_negative", "detect_positive"}, ArgumentKind::kInt));
}

void Mod(Node& node) { node.Emit("Remainder", node.inputs(), {{"truncate", node.Flag("fmod")}}); }

void BitShift(Node& node) {
  node.String("direction");
  node.Emit(node.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? "ShiftLeft" : "ShiftRight",
            node.inputs());
}

}  // namespace

Translators PointwiseTranslators() {
  return {
      {"Abs", 6, Same},
      {"Acos", 7, Same},
      {"Acosh", 9, Same},
      {"Add", 7, Same},
      {"And", 7, Same},
      {"Asin", 7, Same},
      {"Asinh", 9, Same},
      {"Atan", 7, Same},
      {"Atanh", 9, Same},
      {"BitCast", 26,
       [](Node& node) {
         node.Emit("BitCast", node.inputs(), {{"to", DTypeAttribute(node, "to")}});
       }},
      {"BitShift", 11, BitShift},
      {"BitwiseAnd", 18, Same},
      {"BitwiseNot", 18, Same},
      {"BitwiseOr", 18, Same},
      {"BitwiseXor", 18, Same},
      {"Cast", 6, Cast},
      {"CastLike", 15, Cast},
      {"Ceil", 6, Same},
      {"Celu", 12, Celu},
      {"Clip", 6, Clip},
      {"Cos", 7, Same},
      {"Cosh", 9, Same},
      {"Div", 7, Same},
      {"Elu", 6, WithAlpha},
      {"Equal", 7, Renamed},
      {"Erf", 9, Same},
      {"Exp", 6, Same},
      {"Expm1", 29, Same},
      {"Floor", 6, Same},
      {"GeGLU", 29, Gated},
      {"Gelu", 20, Gelu},
      {"Greater", 7, Renamed},
      {"GreaterOrEqual", 12, Renamed},
      {"HardSigmoid", 6, HardSigmoid},
      {"HardSwish", 14, HardSwish},
      {"Identity", 1, Identity},
      {"IsInf", 10, IsInf},
      {"IsNaN", 9, Same},
      {"LeakyRelu", 6, WithAlpha},
      {"Less", 7, Renamed},
      {"LessOrEqual", 12, Renamed},
      {"Log", 6, Same},
      {"Log1p", 29, Same},
      {"Max", 6, Same},
      {"Mean", 6, Same},
      {"Min", 6, Same},
      {"Mish", 18, Mish},
      {"Mod", 10, Mod},
      {"Mul", 7, Same},
      {"Neg", 6, Renamed},
      {"Not", 1, Same},
      {"Or", 7, Same},
      {"PRelu", 7, PRelu},
      {"Pow", 7, Pow},

      {"Reciprocal", 6, Same},
      {"Relu", 6, Same},
      {"Round", 11, Same},
      {"Selu", 6, Selu},
      {"Shrink", 9, Shrink},
      {"Sigmoid", 6, Same},
      {"Sign", 9, Same},
      {"Sin", 7, Same},
      {"Sinh", 9, Same},
      {"Softplus", 1, Same},
      {"Softsign", 1, Same},
      {"Sqrt", 6, Same},
      {"Sub", 7, Same},
      {"Sum", 6, Same},
      {"SwiGLU", 28, Gated},
      {"Swish", 24, Gated},
      {"Tan", 7, Same},
      {"Tanh", 6, Same},
      {"ThresholdedRelu", 10, WithAlpha},
      {"Where", 9, Same},
      {"Xor", 7, Same},
  };
}

}  // namespace doppio::onnx
