// Matrix products, normalizations and recurrent layers.

#include "doppio/runtime/transforms/onnx/dequantized.h"

namespace doppio::onnx {
namespace {

using enum ArgumentKind;

bool IsPlainProduct(Node& node) {
  return !node.Flag("transA") && node.Float("alpha", 1) == 1 && node.Float("beta", 1) == 1;
}

// Whether the node is a plain layer, whose bias has one element for each output.
bool IsFullyConnected(Node& node) {
  if (!IsPlainProduct(node)) return false;
  const Tensor w = node.weight(1);
  if (!w.defined() || w.rank() != 2) return false;
  const Tensor bias = node.weight(2);
  return !node.has_input(2) ||
         (bias.defined() && bias.shape() == Shape{w.shape()[node.Flag("transB") ? 0 : 1]});
}

// The type, the inputs and the arguments of the last operator.
std::tuple<std::string, Strings, Arguments> GemmOperators(Node& node) {
  if (IsFullyConnected(node))
    return {node.Flag("transB") ? "FC" : "FCTransposed", node.inputs(), {{"axis", -1}}};
  node.ComputeWide();
  const auto scaled = [&](const std::string& x, float factor) {
    return factor == 1 ? x : node.Add("Scale", {x}, {{"scale", factor}});
  };
  const std::string product =
      node.Add("BatchMatMul", {node.input(0), node.input(1)},
               {{"trans_a", node.Flag("transA")}, {"trans_b", node.Flag("transB")}});
  Strings terms = {scaled(product, node.Float("alpha", 1))};
  const float beta = node.Float("beta", 1);
  // As in BLAS, a C that counts for nothing is not read, and so may hold NaN.
  if (node.has_input(2)) node.value(2);
  if (node.has_input(2) && beta != 0) terms.push_back(scaled(node.input(2), beta));
  return {"Sum", terms, {}};
}

void Gemm(Node& node) {
  if (IsPlainProduct(node) && TryQuantizedProduct(node, node.Flag("transB"))) return;
  const auto [type, inputs, arguments] = GemmOperators(node);
  node.Emit(type, inputs, arguments);
}

void MatMul(Node& node) {
  if (!TryQuantizedProduct(node, false))
    node.Emit("BatchMatMul", node.inputs(), {{"scalar_dot", true}});
}

// Before opset 13 a row is all the dimensions from `axis` on, as in Caffe2.
void OverRows(Node& node) {
  const int64_t axis = node.Int("axis", node.opset() < 13 ? 1 : -1);
  if (node.opset() < 13 || axis == -1)
    return node.Emit(node.type(), node.inputs(), {{"axis", axis}});
  node.Emit("Alias", {AlongAxis(node, node.type(), node.input(0), axis)});
}

void BatchNormalization(Node& node) {
  node.Ignore("momentum");
  Require(node.opset() >= 9 || node.Flag("spatial", true), "`spatial: 0` is not supported");
  const bool trains = node.opset() >= 14 && node.Flag("training_mode");
  Require(!trains && !node.has_output(1),
          "training is not supported; export the model for inference");
  node.Emit("SpatialBN", node.inputs(),
            {{"is_test", 1}, {"epsilon", node.Float("epsilon", 1e-5F)}});
}

// Statistics are always gathered in float32 or wider.
void RequireFloatStash(Node& node) {
  Require(node.Int("stash_type", 1) == 1, "a `stash_type` other than float32 is not supported");
}

// From LayerNorm's shape for a statistic to one with the rank of X.
void EmitStatistic(Node& node, int index, const std::string& statistic, int64_t axis) {
  const std::string shape = node.Add("Shape", {node.input(0)});
  const auto part = [&](int64_t start, int64_t end) {
    return node.Add("StridedSlice", {shape}, {{"starts", Ints{start}}, {"ends", Ints{end}}});
  };
  const std::string ones = node.Add("ConstantFill", {part(axis, kMaxRank)}, {{"value", 1}});
  node.Add("Reshape",
           {node.Add("Cast", {statistic}, {{"to", "float32"}}),
            node.Add("Concat", {part(0, axis), ones}, {{"axis", 0}})},
           {node.output(index)}, {{"allow_zero", true}});
}

void LayerNormalization(Node& node) {
  RequireFloatStash(node);
  const int64_t axis = node.Int("axis", -1);
  Arguments arguments = {{"axis", axis}, {"epsilon", node.Float("epsilon", 1e-5F)}};
  // In general the scale and the bias broadcast against X.
  const auto is_row = [&](const Tensor& w) { return w.defined() && w.rank() == 1 && w.size() > 1; };
  const bool is_affine = axis == -1 && is_row(node.weight(1)) && is_row(node.weight(2));
  if (!is_affine || node.has_output(1) || node.has_output(2)) node.ComputeWide();
  Strings results = {is_affine ? node.output(0) : node.NewBlob()};
  if (node.has_output(1) || node.has_output(2))
    results.insert(results.end(), {node.NewBlob(), node.NewBlob()});
  arguments["elementwise_affine"] = is_affine;
  node.Add("LayerNorm", is_affine ? node.inputs() : Strings{node.input(0)}, results, arguments);
  if (!is_affine && node.has_input(2)) {
    node.Emit("Add", {node.Add("Mul", {results[0], node.input(1)}), node.input(2)});
  } else if (!is_affine) {
    node.Emit("Mul", {results[0], node.input(1)});
  }
  if (node.has_output(1)) EmitStatistic(node, 1, results[1], axis);
  if (node.has_output(2)) EmitStatistic(node, 2, node.Add("Reciprocal", {results[2]}), axis);
}

void GroupNormalization(Node& node) {
  const int64_t groups = node.Int("num_groups");
  Arguments arguments = node.Pass({"epsilon"}, kFloat);
  if (node.opset() >= 21) {
    RequireFloatStash(node);
    arguments["group"] = groups;
    return node.Emit("GroupNorm", node.inputs(), arguments);
  }
  // Until then, the scale and the bias have one element a group.
  const std::string grouped =
      node.Add("Reshape", {node.input(0)}, {{"shape", Ints{0, groups, -1}}});
  node.Emit("Reshape",
            {node.Add("InstanceNorm", {grouped, node.input(1), node.input(2)}, arguments),
             node.Add("Shape", {node.input(0)})});
}

void LocalResponse(Node& node) {
  node.Emit("LRN", node.inputs(),
            {{"size", node.Int("size")},
             {"alpha", node.Float("alpha", 1e-4F)},
             {"beta", node.Float("beta", 0.75F)},
             {"bias", node.Float("bias", 1)}});
}

void LpNormalization(Node& node) {
  node.ComputeWide();
  const int64_t p = node.Int("p", 2);
  Require(p == 1 || p == 2, "`p` is ", p, ", and must be 1 or 2");
  const std::string x = node.input(0);
  const std::string norm =
      node.Add(StrCat("ReduceL", p), {x}, {{"axes", Ints{node.Int("axis", -1)}}});
  const std::string is_zero = node.Add("EQ", {norm, node.Like(0, x)});
  node.Emit("Div", {x, node.Add("Where", {is_zero, node.Like(1, x), norm})});
}

void MeanVarianceNormalization(Node& node) {
  node.ComputeWide();
  Arguments axes = node.Pass({"axes"}, kInts);
  axes.emplace("axes", Ints{0, 2, 3});
  const std::string x = node.input(0);
  const std::string centered = node.Add("Sub", {x, node.Add("ReduceMean", {x}, axes)});
  const std::string variance = node.Add("ReduceMean", {node.Add("Sqr", {centered})}, axes);
  node.Emit("Div", {centered, node.Add("Add", {node.Add("Sqrt", {variance}),
                                               node.Like(node.Float("epsilon", 1e-9F), x)})});
}

void Recurrent(Node& node) {
  EmitRecurrent(node, node.type(), node.input(1), node.input(2), node.num_inputs());
}

}  // namespace

std::string GemmResult(Node& node) {
  const auto [type, inputs, arguments] = GemmOperators(node);
  return node.Add(type, inputs, arguments);
}

void EmitRecurrent(Node& node, const std::string& type, const std::string& w, const std::string& r,
                   int end) {
  Arguments arguments = node.Pass({"hidden_size"}, kInt);
  arguments.merge(node.Pass({"activations"}, kStrings));
  arguments.merge(node.Pass({"activation_alpha", "activation_beta"}, kFloats));
  arguments.merge(node.Pass({"clip"}, kFloat));
  arguments["direction"] = node.Choice("direction", {"forward", "reverse", "bidirectional"});
  arguments["batch_first"] = node.opset() >= 14 && node.Flag("layout");
  const bool is_lstm = type == "LSTM";
  if (is_lstm) arguments["input_forget"] = node.Flag("input_forget");
  if (type == "GRU") arguments["linear_before_reset"] = node.Flag("linear_before_reset");
  Strings inputs = {node.input(0), w, r};
  for (int i = 3; i < end; ++i) inputs.push_back(node.input_or_none(i));
  Strings outputs = {node.output(0), node.output(1)};
  if (is_lstm) outputs.push_back(node.output(2));
  node.Add(type + "Layer", inputs, outputs, arguments);
}

std::string AlongAxis(Node& node, const std::string& type, const std::string& x, int64_t axis) {
  const std::string rows = node.Add("MoveAxis", {x}, {{"source", axis}, {"destination", -1}});
  return node.Add("MoveAxis", {node.Add(type, {rows}, {{"axis", -1}})},
                  {{"source", -1}, {"destination", axis}});
}

Translators LayerTranslators() {
  return {
      {"BatchNormalization", 7, BatchNormalization},
      {"Einsum", 12,
       [](Node& node) {
         node.Emit("Einsum", node.inputs(), {{"equation", node.String("equation")}});
       }},
      {"GRU", 7, Recurrent},
      {"Gemm", 7, Gemm},
      {"GroupNormalization", 18, GroupNormalization},
      {"Hardmax", 1, OverRows},
      {"InstanceNormalization", 6,
       [](Node& node) {
         node.Emit("InstanceNorm", node.inputs(), node.Pass({"epsilon"}, kFloat));
       }},
      {"LRN", 1, LocalResponse},
      {"LSTM", 7, Recurrent},
      {"LayerNormalization", 1, LayerNormalization},
      {"LogSoftmax", 1, OverRows},
      {"LpNormalization", 1, LpNormalization},
      {"MatMul", 1, MatMul},
      {"MeanVarianceNormalization", 9, MeanVarianceNormalization},
      {"RNN", 7, Recurrent},
      {"Softmax", 1, OverRows},
  };
}

}  // namespace doppio::onnx
