// Operators on integers that come with a scale and a zero point.

#include "doppio/runtime/transforms/onnx/dequantized.h"

#include <algorithm>
#include <cmath>

namespace doppio::onnx {
namespace {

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

// The scale, in the dtype that the attribute may name.
Value ScaleAs(Node& node, const char* attribute) {
  if (node.opset() < 23 || node.Int(attribute, 0) == 0 ||
      node.Int(attribute) == node.value(1).stored.data_type)
    return node.value(1);
  return node.Deferring("Cast", {node.value(1)}, {{"to", DTypeAttribute(node, attribute)}});
}

void QuantizeLinear(Node& node) {
  if (node.opset() >= 19) node.Ignore("saturate");  // It is for 8-bit floats alone.
  Arguments arguments = Granularity(node);
  int64_t data_type = node.opset() >= 21 ? node.Int("output_dtype", 0) : 0;
  if (!node.has("precision") && TryToJoinQuantization(node)) return;
  Strings inputs = {node.input(0), node.Use(ScaleAs(node, "precision"))};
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
  const Deferred* before = node.value(0).deferred.get();
  arguments["is_weight"] =
      node.weight(0).defined() || (before != nullptr && before->type == "Transpose");
  std::vector<Value> inputs = {node.value(0), ScaleAs(node, "output_dtype")};
  if (node.has_input(2)) inputs.push_back(node.value(2));
  node.Defer("DequantizeLinear", std::move(inputs), arguments);
}

// The node's inputs at these places, of which -1 is none.
Strings InputsAt(Node& node, std::initializer_list<int> places) {
  Strings inputs;
  for (const int place : places)
    inputs.push_back(place < 0 ? node.Vector({}) : node.input_or_none(place));
  return inputs;
}

void EmitConv(Node& node, Strings inputs) {
  Arguments arguments = WindowArguments(node);
  arguments["group"] = node.Int("group", 1);
  if (node.type() == node.name() || !node.Flag("channels_last"))
    return node.Emit("QuantizedConv", inputs, arguments);
  inputs[0] = node.Add("NHWC2NCHW", {inputs[0]});
  node.Emit("NCHW2NHWC", {node.Add("QuantizedConv", inputs, arguments)});
}

void QGemm(Node& node) {
  Strings inputs = InputsAt(node, {0, 1, 2, 3, 4, 5, 6, 7, 8});
  if (node.Flag("transA")) inputs[0] = node.Add("Transpose", {inputs[0]});
  if (node.Float("alpha", 1) != 1)
    inputs[1] = node.Add("Scale", {inputs[1]}, {{"scale", node.Float("alpha")}});
  node.Emit("QuantizedMatMul", inputs, {{"trans_b", node.Flag("transB")}});
}

void DynamicQuantizeMatMul(Node& node) {
  Strings inputs = {node.NewBlob(), node.NewBlob(), node.NewBlob()};
  node.Add("DynamicQuantizeLinear", {node.input(0)}, inputs, {});
  std::ranges::copy(InputsAt(node, {1, 2, 3, 4}), std::back_inserter(inputs));
  node.Emit("QuantizedMatMul", inputs);
}

void MatMulIntegerToFloat(Node& node) {
  Strings inputs = InputsAt(node, {0, 2, 4, 1, 3, 5});
  if (node.has_input(6)) inputs.push_back(node.Add("Widen", {node.input(6)}));
  node.Emit("CastLike", {node.Add("QuantizedMatMul", inputs), inputs[1]});
}

// Its weights are widened once, and its state is never quantized.
void DynamicQuantizeLstm(Node& node) {
  const auto weights = [&](int integers, int scale) {
    const auto by_row = [&](int index) {
      return node.Add("Reshape", {node.input(index)}, {{"shape", Ints{0, -1, 1}}});
    };
    return node.Add("DequantizeLinear",
                    {node.Add("Transpose", {node.input(integers)}, {{"axes", Ints{0, 2, 1}}}),
                     by_row(scale), by_row(scale + 1)},
                    {{"is_weight", true}});
  };
  EmitRecurrent(node, "LSTM", weights(1, 8), weights(2, 10), 8);
}

void MatMulNBits(Node& node) {
  // The accuracy asked for is the least, and the two sizes are those of the inputs.
  for (const char* name : {"accuracy_level", "K", "N"}) node.Ignore(name);
  Require(node.Int("weight_prepacked", 0) == 0,
          "weights that are packed for one kind of GPU are not supported");
  node.Emit(
      "BlockQuantizedFC", InputsAt(node, {0, 1, 2, 3, 5}),
      {{"bits", node.Int("bits", 4)}, {"block_size", node.Int("block_size")}, {"packed", true}});
}

void GatherBlockQuantized(Node& node) {
  const Tensor table = node.weight(0);
  Require(table.defined(), "its data must be an initializer");
  const int axis = CanonicalAxis(node.Int("gather_axis", 0), table.rank());
  const int block_axis = CanonicalAxis(node.Int("quantize_axis", 1), table.rank());
  Require(axis != block_axis, "it cannot gather along the axis of its blocks");
  const int64_t bits = node.Int("bits", 4);
  const bool is_packed = !IsFourBits(node.value(0).stored.data_type);
  const auto slices = [&](int index) {
    const std::string picked = node.Add("Gather", {Integers(node, index), node.input(1)},
                                        {{"axis", axis}, {"wrap_indices", true}});
    return is_packed && index != 2 ? node.Add("UnpackBits", {picked}, {{"bits", bits}}) : picked;
  };
  Strings inputs = {slices(0), slices(2)};
  if (node.has_input(3)) {
    const Ints last = {node.weight(2).defined() ? node.weight(2).shape().back() : INT64_MAX};
    inputs.push_back(is_packed ? node.Add("StridedSlice", {slices(3)},
                                          {{"starts", Ints{0}}, {"ends", last}, {"axes", Ints{-1}}})
                               : slices(3));
  } else if (is_packed) {
    inputs.push_back(
        node.Like(std::ldexp(1, static_cast<int>(std::clamp<int64_t>(bits, 1, 8)) - 1), inputs[0]));
  }
  node.Emit("DequantizeLinear", inputs,
            {{"axis", block_axis > axis ? block_axis - table.rank() : block_axis},
             {"block_size", node.Int("block_size", 128)}});
}

// The integers at `index`, with the scale and the zero point that follow them.
std::string Real(Node& node, int index) {
  Strings inputs = {node.input(index), node.input(index + 1)};
  if (node.has_input(index + 2)) inputs.push_back(node.input(index + 2));
  return node.Add("DequantizeLinear", inputs);
}

// With the scale at `index` and the zero point after it, in the dtype of input `like`.
void EmitQuantized(Node& node, const std::string& real, int index, int like = 0) {
  node.Emit("QuantizeLinear",
            {real, node.input(index),
             node.has_input(index + 1) ? node.input(index + 1) : node.Like(0, node.input(like))});
}

std::string PlainType(const Node& node) {
  return node.name().substr(std::string_view("QLinear").size());
}

void QLinearBinary(Node& node) {
  EmitQuantized(node, node.Add(PlainType(node), {Real(node, 0), Real(node, 3)}), 6);
}

void QLinearUnary(Node& node) {
  EmitQuantized(
      node, node.Add(PlainType(node), {Real(node, 0)}, node.Pass({"alpha"}, ArgumentKind::kFloat)),
      3);
}

void QLinearSoftmax(Node& node) {
  const int64_t axis = node.Int("axis", -1);
  const std::string x = Real(node, 0);
  EmitQuantized(node,
                node.Int("opset") < 13 ? node.Add("Softmax", {x}, {{"axis", axis}})
                                       : AlongAxis(node, "Softmax", x, axis),
                3);
}

void QLinearPool(Node& node) {
  const bool is_global = node.name() == "QLinearGlobalAveragePool";
  Arguments arguments = is_global ? Arguments{{"global_pooling", true}} : PoolArguments(node);
  if (!is_global) arguments["count_include_pad"] = node.Flag("count_include_pad");
  if (node.Flag("channels_last")) arguments["order"] = "NHWC";
  EmitQuantized(node, node.Add("AveragePool", {Real(node, 0)}, arguments), 3);
}

void QLinearReduceMean(Node& node) {
  EmitQuantized(node,
                node.Add("ReduceMean", {Real(node, 0)},
                         {{"axes", node.Get("axes", ArgumentKind::kInts)},
                          {"keepdims", node.Flag("keepdims", true)}}),
                3);
}

void QLinearConcat(Node& node) {
  Strings parts;
  for (int i = 2; i < node.num_inputs(); i += 3)
    parts.push_back(node.Add("QuantizeLinear", {Real(node, i), node.input(0), node.input(1)}));
  node.Emit("Concat", parts, {{"axis", node.Int("axis")}});
}

void QLinearConv(Node& node) { EmitConv(node, InputsAt(node, {0, 1, 2, 3, 4, 5, 8, 6, 7})); }

}  // namespace

Translators QuantizedTranslators() {
  return {
      {"ConvInteger", 10, [](Node& node) { EmitConv(node, InputsAt(node, {0, -1, 2, 1, -1, 3})); }},
      {"DequantizeLinear", 10, DequantizeLinear},
      {"DynamicQuantizeLinear", 11,
       [](Node& node) {
         node.Add(node.type(), node.inputs(), {node.output(0), node.output(1), node.output(2)}, {});
       }},
      {"MatMulInteger", 10,
       [](Node& node) { node.Emit("QuantizedMatMul", InputsAt(node, {0, -1, 2, 1, -1, 3})); }},
      {"QLinearConv", 10, QLinearConv},
      {"QLinearMatMul", 10,
       [](Node& node) {
         node.Emit("QuantizedMatMul", InputsAt(node, {0, 1, 2, 3, 4, 5, -1, 6, 7}));
       }},
      {"QuantizeLinear", 10, QuantizeLinear},
      {"com.microsoft.DequantizeLinear", 1, DequantizeLinear},
      {"com.microsoft.DynamicQuantizeLSTM", 1, DynamicQuantizeLstm},
      {"com.microsoft.DynamicQuantizeMatMul", 1, DynamicQuantizeMatMul},
      {"com.microsoft.GatherBlockQuantized", 1, GatherBlockQuantized},
      {"com.microsoft.MatMulIntegerToFloat", 1, MatMulIntegerToFloat},
      {"com.microsoft.MatMulNBits", 1, MatMulNBits},
      {"com.microsoft.QGemm", 1, QGemm},
      {"com.microsoft.QLinearAdd", 1, QLinearBinary},
      {"com.microsoft.QLinearAveragePool", 1, QLinearPool},
      {"com.microsoft.QLinearConcat", 1, QLinearConcat},
      {"com.microsoft.QLinearConv", 1, QLinearConv},
      {"com.microsoft.QLinearGlobalAveragePool", 1, QLinearPool},
      {"com.microsoft.QLinearLeakyRelu", 1, QLinearUnary},
      {"com.microsoft.QLinearMul", 1, QLinearBinary},
      {"com.microsoft.QLinearReduceMean", 1, QLinearReduceMean},
      {"com.microsoft.QLinearSigmoid", 1, QLinearUnary},
      {"com.microsoft.QLinearSoftmax", 1, QLinearSoftmax},
      {"com.microsoft.QLinearWhere", 1,
       [](Node& node) {
         EmitQuantized(node, node.Add("Where", {node.input(0), Real(node, 1), Real(node, 4)}), 7,
                       1);
       }},
      {"com.microsoft.QuantizeLinear", 1, QuantizeLinear},
  };
}

}  // namespace doppio::onnx
