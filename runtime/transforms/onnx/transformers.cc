// Attention and its kin, as ONNX and as ONNX Runtime define them.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

// Those of the operator's outputs that the node has, and the ones before them.
Strings UsedOutputs(Node& node) {
  Strings outputs = node.outputs();
  while (outputs.size() > 1 && !node.has_output(static_cast<int>(outputs.size()) - 1))
    outputs.pop_back();
  return outputs;
}

void Attention(Node& node) {
  node.Ignore("softmax_precision");  // It is never below float32.
  Arguments arguments = node.Pass({"scale", "softcap"}, ArgumentKind::kFloat);
  arguments.insert({{"heads", node.Int("q_num_heads", 0)},
                    {"kv_heads", node.Int("kv_num_heads", 0)},
                    {"causal", node.Flag("is_causal")},
                    {"left_window", node.Int("left_window_size", -1)},
                    {"right_window", node.Int("right_window_size", -1)},
                    {"scores_after", node.Int("qk_matmul_output_mode", 0)}});
  Strings inputs = {node.input(0),         node.input(1),         node.input(2),
                    node.input_or_none(3), node.input_or_none(6), node.input_or_none(4),
                    node.input_or_none(5)};
  if (node.has_input(6))
    inputs.push_back(node.Add("Sub", {node.input(6), node.SizeAlong(inputs[0], -2)}));
  node.Add("MultiHeadAttention", inputs, UsedOutputs(node), arguments);
}

void RotaryEmbedding(Node& node) {
  node.Ignore("rotary_embedding_dim");  // The tables of angles tell it.
  const bool is_standard = node.type() == node.name();
  Require(is_standard || (node.Float("scale", 1) == 1 && !node.Flag("is_packed_batching")),
          "`scale` and `is_packed_batching` are not supported");
  node.Emit("RotaryEmbedding",
            {node.input(0), node.input(is_standard ? 1 : 2), node.input(is_standard ? 2 : 3),
             node.input_or_none(is_standard ? 3 : 1)},
            {{"heads", node.Int("num_heads", 0)}, {"interleaved", node.Flag("interleaved")}});
}

void TensorScatter(Node& node) {
  node.Emit("TensorScatter", node.inputs(),
            {{"axis", node.Int("axis", -2)},
             {"circular", node.Choice("mode", {"linear", "circular"}) == "circular"}});
}

void RmsNormalization(Node& node) {
  node.Ignore("stash_type");  // It is never below float32.
  node.Emit("RMSNorm", node.inputs(),
            {{"axis", node.Int("axis", -1)}, {"epsilon", node.Float("epsilon", 1e-5F)}});
}

void CausalConvWithState(Node& node) {
  node.ComputeWide(1);
  const std::string sums = node.NewBlob();
  const std::string present = node.NewBlob();
  node.Add("CausalConv",
           {node.input(0), node.input(1), node.input_or_none(2), node.input_or_none(3)},
           {sums, present}, node.Pass({"dilation"}, ArgumentKind::kInt));
  node.Emit(node.Choice("activation", {"none", "silu", "swish"}) == "none" ? "Alias" : "Swish",
            {sums});
  node.Add("CastLike", {present, node.Use(node.value(0))}, {node.output(1)}, {});
}

// What ONNX Runtime's forms of attention share. A scale of 0 is its default.
Arguments HeadArguments(Node& node) {
  Arguments arguments = {{"heads", node.Int("num_heads")}};
  if (const float scale = node.Float("scale", 0); scale != 0) arguments["scale"] = scale;
  return arguments;
}

Arguments PaddedHeadArguments(Node& node) {
  Arguments arguments = HeadArguments(node);
  arguments.insert({{"causal", node.Flag("unidirectional")},
                    {"padding_score", node.Float("mask_filter_value", -10000)}});
  return arguments;
}

Strings SplitInThree(Node& node, const std::string& x, Arguments arguments) {
  Strings parts = {node.NewBlob(), node.NewBlob(), node.NewBlob()};
  node.Add("Split", {x}, parts, std::move(arguments));
  return parts;
}

// `projected` has Q, K and V side by side. The past and the present each hold keys and then values.
void EmitPackedAttention(Node& node, const std::string& projected, const std::string& bias,
                         int padding, int past) {
  Require(!node.Flag("do_rotary") && !node.Flag("past_present_share_buffer"),
          "`do_rotary` and `past_present_share_buffer` are not supported");
  Arguments sizes = {{"axis", 2}};
  if (node.has("qkv_hidden_sizes"))
    sizes["split"] = node.Get("qkv_hidden_sizes", ArgumentKind::kInts);
  Strings inputs = SplitInThree(node, projected, sizes);
  inputs.insert(inputs.end(), {bias, node.input_or_none(padding)});
  for (int i = 0; i < 2 && node.has_input(past); ++i)
    inputs.push_back(node.Add("Gather", {node.input(past), node.Scalar(i)}));
  Strings outputs = {node.output(0)};
  if (node.has_output(1)) outputs.insert(outputs.end(), {node.NewBlob(), node.NewBlob()});
  node.Add("MultiHeadAttention", inputs, outputs, PaddedHeadArguments(node));
  if (node.has_output(1))
    node.Add("Concat", {outputs[1], outputs[2]}, {node.output(1)},
             {{"axis", 0}, {"add_axis", true}});
}

void PackedAttention(Node& node) {
  Strings layer = {node.input(0), node.input(1)};
  if (node.has_input(2)) layer.push_back(node.input(2));
  EmitPackedAttention(node, node.Add("FCTransposed", layer, {{"axis", -1}}), node.input_or_none(5),
                      3, 4);
}

void QuantizedAttention(Node& node) {
  const std::string projected = node.Add(
      "QuantizedMatMul", {node.input(0), node.input(3), node.input_or_none(6), node.input(1),
                          node.input(4), node.input_or_none(7), node.input(2)});
  EmitPackedAttention(node, projected, node.Vector({}), 5, 8);
}

void MultiHeadAttention(Node& node) {
  Require(node.has_input(1) && node.has_input(2),
          "Q, K and V packed into one input are not supported");
  Strings inputs = {node.input(0), node.input(1), node.input(2)};
  if (node.has_input(3)) {
    const Strings biases = {node.NewBlob(), node.NewBlob(), node.NewBlob()};
    const std::string sizes =
        node.Add("Concat",
                 {node.SizeAlong(inputs[0], -1), node.SizeAlong(inputs[1], -1),
                  node.SizeAlong(inputs[2], -1)},
                 {{"axis", 0}});
    node.Add("Split", {node.input(3), sizes}, biases, {{"axis", 0}});
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = node.Add("Add", {inputs[i], biases[i]});
  }
  for (const int index : {5, 4, 6, 7}) inputs.push_back(node.input_or_none(index));
  Require(!node.has_output(3), "output 3 is not supported");
  node.Add("MultiHeadAttention", inputs, UsedOutputs(node), PaddedHeadArguments(node));
}

// The new keys of each sequence end at its length, unless they are all there is and are padded.
void GroupQueryAttention(Node& node) {
  Require(node.Int("smooth_softmax", 0) <= 0 && node.Int("qk_output", 0) == 0,
          "`smooth_softmax` and `qk_output` are not supported");
  Arguments arguments = HeadArguments(node);
  const int64_t heads = node.Int("num_heads");
  const int64_t kv_heads = node.Int("kv_num_heads");
  const auto in_heads = [&](int index, int64_t count) {
    return node.Add("Transpose",
                    {node.Add("Reshape", {node.input(index)}, {{"shape", Ints{0, 0, count, -1}}})},
                    {{"axes", Ints{0, 2, 1, 3}}});
  };
  Strings inputs = node.has_input(1)
                       ? Strings{in_heads(0, heads), in_heads(1, kv_heads), in_heads(2, kv_heads)}
                       : SplitInThree(node, in_heads(0, heads + 2 * kv_heads),
                                      {{"axis", 1}, {"split", Ints{heads, kv_heads, kv_heads}}});
  const std::string lengths = node.Add(
      "Add", {node.Add("FlattenToVec", {node.Add("Cast", {node.input(5)}, {{"to", "int64"}})}),
              node.Scalar(1)});
  const std::string starts =
      node.Add("Max", {node.Add("Sub", {lengths, node.SizeAlong(inputs[0], 2)}), node.Scalar(0)});
  const Arguments pairing = {{"interleaved", node.Flag("rotary_interleaved")}};
  for (const int index : {6, 7, 8, 9}) node.value_or_none(index);
  for (int i = 0; i < 2 && node.Flag("do_rotary"); ++i)
    inputs[i] = node.Add(
        "RotaryEmbedding",
        {inputs[i], node.input(7), node.input(8), node.has_input(9) ? node.input(9) : starts},
        pairing);
  for (const int i : {1, 2}) {
    const std::string present = node.output(i);
    node.Add(node.has_input(i + 2) ? "TensorScatter" : "Alias",
             node.has_input(i + 2) ? Strings{node.input(i + 2), inputs[i], starts, node.input(6)}
                                   : Strings{inputs[i]},
             {present}, {});
    inputs[i] = present;
  }
  inputs.insert(inputs.end(),
                {node.input_or_none(10), lengths, node.Vector({}), node.Vector({}), starts});
  arguments.insert({{"causal", true},
                    {"softcap", node.Float("softcap", 0)},
                    {"left_window", std::max<int64_t>(node.Int("local_window_size", -1) - 1, -1)}});
  const std::string y = node.Add("Transpose", {node.Add("MultiHeadAttention", inputs, arguments)},
                                 {{"axes", Ints{0, 2, 1, 3}}});
  node.Emit("Reshape", {y}, {{"shape", Ints{0, 0, -1}}});
}

}  // namespace

Translators TransformerTranslators() {
  return {
      {"Attention", 23, Attention},
      {"CausalConvWithState", 27, CausalConvWithState},
      {"GroupedMatMul", 29,
       [](Node& node) {
         node.Emit("GroupedMatMul", node.inputs(), {{"trans_b", node.Flag("transB")}});
       }},
      {"RMSNormalization", 23, RmsNormalization},
      {"RotaryEmbedding", 23, RotaryEmbedding},
      {"SimplifiedLayerNormalization", 1, RmsNormalization},
      {"TensorScatter", 24, TensorScatter},
      {"com.microsoft.Attention", 1, PackedAttention},
      {"com.microsoft.GroupQueryAttention", 1, GroupQueryAttention},
      {"com.microsoft.MultiHeadAttention", 1, MultiHeadAttention},
      {"com.microsoft.QAttention", 1, QuantizedAttention},
      {"com.microsoft.RotaryEmbedding", 1, RotaryEmbedding},
  };
}

}  // namespace doppio::onnx
