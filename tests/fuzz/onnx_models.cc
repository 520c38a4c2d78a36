#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "doppio/runtime/files.h"
#include "doppio/tests/fuzz/targets.h"

namespace doppio::fuzz {
namespace {

std::string Serialized(const std::string& graph, int opset) {
  onnx::ModelProto model;
  const std::string text = StrCat("<ir_version: 8, opset_import: [\"\": ", opset, "]>\n", graph);
  const onnx::Common::Status status = onnx::OnnxParser::Parse(model, text.c_str());
  Require(status.IsOK(), "a seed is wrong: ", status.ErrorMessage(), text);
  return model.SerializeAsString();
}

std::string Attribute(const onnx::OpSchema::Attribute& attribute) {
  switch (attribute.type) {
    case onnx::AttributeProto::INT: return StrCat(attribute.default_value.i() + attribute.required);
    case onnx::AttributeProto::FLOAT: return "0.5";
    case onnx::AttributeProto::INTS: return attribute.name == "pads" ? "[0, 1, 1, 0]" : "[1, 1]";
    case onnx::AttributeProto::FLOATS: return "[1.0]";
    case onnx::AttributeProto::STRING: return '"' + attribute.default_value.s() + '"';
    default: return "";
  }
}

// One node, with an input that is fed and small weights for the others. Many are not valid.
std::string OneNode(const onnx::OpSchema& schema, bool with_options) {
  std::string weights;
  std::string inputs = "x";
  for (size_t i = 1; i < schema.inputs().size(); ++i) {
    const onnx::OpSchema::FormalParameter& input = schema.inputs()[i];
    if (!with_options && input.GetOption() == onnx::OpSchema::Optional) break;
    const bool is_real = input.GetTypeStr() == schema.inputs()[0].GetTypeStr();
    weights +=
        StrCat(i > 1 ? ", " : "", is_real ? "float[1, 2, 1, 1]" : "int64[2]", " w", i, " = {1, 2}");
    inputs += StrCat(", w", i);
  }
  std::string attributes;
  for (const auto& [name, attribute] : schema.attributes()) {
    const std::string value = Attribute(attribute);
    if (value.empty() || !(with_options || attribute.required)) continue;
    attributes += StrCat(attributes.empty() ? "" : ", ", name, " = ", value);
  }
  const auto enclosed = [](const std::string& list) {
    return list.empty() ? "" : '<' + list + '>';
  };
  return StrCat("g (float[1, 2, 3, 3] x) => (float[N] y) ", enclosed(weights),
                " { y = ", schema.Name(), enclosed(attributes), '(', inputs, ") }");
}

}  // namespace

void UseOnnx(std::string_view bytes) {
  const Model model = ParseOnnx(bytes);
  Workspace workspace;
  RunBriefly(model.init_net, workspace, true);
  for (const Operator& op : model.net.operators) {
    if (op.type != "CheckTensor" || workspace.Has(op.inputs[0])) continue;
    Shape shape = op.arguments.contains("shape") ? op.arguments.at("shape").as<Ints>() : Shape{};
    std::ranges::replace(shape, -1, 2);
    Require(NumElements(shape) <= 4096, "the input is large");
    const Tensor ones = Tensor::From(shape, Floats(NumElements(shape), 1));
    workspace.Feed("given", ones);
    workspace.Feed(op.inputs[0], ones);
    if (!op.arguments.contains("dtype")) continue;
    RunBriefly({.operators = {{"Cast", {"given"}, op.inputs, {{"to", op.arguments.at("dtype")}}}}},
               workspace, false);
  }
  RunBriefly(model.net, workspace, true);
}

std::vector<std::string> OnnxSeeds() {
  std::vector<std::string> seeds;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    if (!schema.domain().empty() || schema.inputs().empty()) continue;
    for (const bool with_options : {false, true}) {
      seeds.push_back(
          Serialized(OneNode(schema, with_options), std::max(schema.SinceVersion(), 7)));
    }
  }
  for (const char* graph : {
           R"(g (bool c, float[2] x) => (float[N] y) { y = If(c) <
             then_branch = a () => (float[2] t) { t = Neg(x) },
             else_branch = b () => (float[4] t) { t = Concat<axis = 0>(x, x) }> })",
           R"(g (bool c, float[2] x) => (float[2] y, float[N, 2] all) <int64 n = {3}> {
             y, all = Loop(n, c, x) <body = b (int64 i, bool go, float[2] s) =>
               (bool on, float[2] t, float[2] u) { on = Identity(go) t = Add(s, x) u = Neg(t) }> })",
           R"(g (float[1, 2] x) => (float[1, 1] y)
             <float s = {0.5}, uint8 z = {3}, int8[2, 1] w = {1, -2}, int8 wz = {0}> {
             q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(w, s, wz)
             p = MatMul(a, b) r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z) })"}) {
    seeds.push_back(Serialized(graph, 17));
  }
  return seeds;
}

}  // namespace doppio::fuzz
