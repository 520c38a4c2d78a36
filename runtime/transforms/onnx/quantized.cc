// Operators on integers that come with a scale and a zero point.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

bool IsFourBits(int64_t data_type) { return data_type == kInt4 || data_type == kUInt4; }

// Only these operators take constants of four bits, which are held in eight.
std::string Integers(Node& node, int index) {
  Value value = node.value(index);
  if (IsFourBits(value.stored.data_type)) value.stored.data_type = 0;
  return node.Use(value);
}

Arguments Granularity(Node& node) {
  return {{"axis", node.opset() >= 13 ? node.Int("axis", 1) : 1},
          {"block_size", node.opset() >= 21 ? node.Int("block_size", 0) : 0}};
}

void QuantizeLinear(Node& node) {
  if (node.opset() >= 19) node.Ignore("saturate");  // It is for 8-bit floats alone.
  Arguments arguments = Granularity(node);
  Strings inputs = {node.input(0), node.input(1)};
  int64_t data_type = node.opset() >= 21 ? node.Int("output_dtype", 0) : 0;
  if (node.has_input(2)) {
    inputs.push_back(Integers(node, 2));
    if (data_type == 0) data_type = node.value(2).stored.data_type;
  }
  if (IsFourBits(data_type)) {
    arguments.insert({{"bits", 4}, {"dtype", data_type == kInt4 ? "int8" : "uint8"}});
  } else if (data_type != 0) {
    arguments["dtype"] = std::string(Name(SupportedDType(data_type)));
  }
  node.Emit("QuantizeLinear", inputs, arguments);
}

void DequantizeLinear(Node& node) {
  Arguments arguments = Granularity(node);
  arguments["is_weight"] = node.weight(0).defined();
  Strings inputs = {Integers(node, 0), node.input(1)};
  if (node.has_input(2)) inputs.push_back(Integers(node, 2));
  node.Emit("DequantizeLinear", inputs, arguments);
}

void DynamicQuantizeLinear(Node& node) {
  const std::string x = node.input(0);
  const Arguments all = {{"keepdims", false}};
  const std::string low = node.Add("Clip", {node.Add("ReduceMin", {x}, all)}, {{"max", 0}});
  const std::string high = node.Add("Relu", {node.Add("ReduceMax", {x}, all)});
  const std::string step = node.Add("Div", {node.Add("Sub", {high, low}), node.Like(255, x)});
  const std::string scale = node.output(1);
  const std::string zero_point = node.output(2);
  node.Add("Where", {node.Add("EQ", {high, low}), node.Like(1, x), step}, {scale}, {});
  node.Add("QuantizeLinear", {node.Add("Negative", {low}), scale}, {zero_point}, {});
  node.Emit("QuantizeLinear", {x, scale, zero_point});
}

// An input less its zero point, as float64, in which sums of products are exact. The zero point has
// one element, or one for each slice along `axis`.
std::string Centered(Node& node, int index, int zero_point, int64_t axis) {
  Strings inputs = {node.input(index), node.Constant(Tensor::From<double>({}, {1}))};
  if (node.has_input(zero_point)) inputs.push_back(node.input(zero_point));
  return node.Add("DequantizeLinear", inputs,
                  {{"axis", axis}, {"is_weight", node.weight(index).defined()}});
}

std::string Product(Node& node, int a_zero_point, int b, int b_zero_point) {
  return node.Add("BatchMatMul",
                  {Centered(node, 0, a_zero_point, -2), Centered(node, b, b_zero_point, -1)},
                  {{"scalar_dot", true}});
}

std::string Convolution(Node& node, int x_zero_point, int w, int w_zero_point, int bias) {
  Strings inputs = {Centered(node, 0, x_zero_point, 1), Centered(node, w, w_zero_point, 0)};
  if (node.has_input(bias))
    inputs.push_back(node.Add("Cast", {node.input(bias)}, {{"to", "float64"}}));
  Arguments arguments = WindowArguments(node);
  arguments["group"] = node.Int("group", 1);
  return node.Add("Conv", inputs, arguments);
}

void EmitSums(Node& node, const std::string& sums) { node.Emit("Cast", {sums}, {{"to", "int32"}}); }

// QLinearConv and QLinearMatMul have their scales and the output's zero point at the same places.
void EmitRequantized(Node& node, std::string sums, int64_t left_axis, int64_t right_axis) {
  const auto scale = [&](int index) {
    return node.Add("Cast", {node.input(index)}, {{"to", "float64"}});
  };
  sums = node.Add("DequantizeLinear", {sums, scale(1)}, {{"axis", left_axis}});
  sums = node.Add("DequantizeLinear", {sums, scale(4)}, {{"axis", right_axis}});
  node.Emit("QuantizeLinear", {sums, scale(6), node.input(7)}, {{"axis", left_axis}});
}

}  // namespace

Translators QuantizedTranslators() {
  return {
      {"ConvInteger", 10,
       [](Node& node) { EmitSums(node, Convolution(node, 2, 1, 3, node.num_inputs())); }},
      {"DequantizeLinear", 10, DequantizeLinear},
      {"DynamicQuantizeLinear", 11, DynamicQuantizeLinear},
      {"MatMulInteger", 10, [](Node& node) { EmitSums(node, Product(node, 2, 1, 3)); }},
      {"QLinearConv", 10,
       [](Node& node) { EmitRequantized(node, Convolution(node, 2, 3, 5, 8), 1, 1); }},
      {"QLinearMatMul", 10,
       [](Node& node) { EmitRequantized(node, Product(node, 2, 3, 5), -2, -1); }},
      {"QuantizeLinear", 10, QuantizeLinear},
  };
}

}  // namespace doppio::onnx
