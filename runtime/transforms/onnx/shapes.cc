// Operators that make, tell, cut and join shapes.

#include <limits>

#include "doppio/runtime/transforms/onnx/dequantized.h"

namespace doppio::onnx {
namespace {

using enum ArgumentKind;

// A list that was the attribute `name` until the opset `since`, and is now input 1. Unless it has
// to be computed, it becomes the argument `argument`.
void EmitWithList(Node& node, const std::string& type, const std::string& name, int since,
                  const std::string& argument, Arguments arguments = {}) {
  const Value& x = type == "Split" ? node.value(0) : node.labelled_value(0);
  node.Label(0, x.labels);
  Strings inputs = {node.Use(x)};
  if (node.opset() < since) {
    if (node.has(name)) arguments[argument] = node.Get(name, kInts);
  } else if (const std::optional<Ints> list = node.constant_ints(1)) {
    arguments[argument] = *list;
  } else if (node.has_input(1)) {
    inputs.push_back(node.input(1));
  }
  node.Add(type, inputs, type == "Split" ? node.outputs() : Strings{node.output(0)}, arguments);
}

template <class T>
TensorDef ListOf(const std::vector<T>& list) {
  return {.tensor = Tensor::From({std::ssize(list)}, list)};
}

TensorDef ConstantValue(Node& node) {
  if (node.has("value_int")) return {.tensor = Tensor::From<int64_t>({}, {node.Int("value_int")})};
  if (node.has("value_float"))
    return {.tensor = Tensor::From<float>({}, {node.Float("value_float")})};
  if (node.has("value_ints")) return ListOf(node.Get("value_ints", kInts).as<Ints>());
  if (node.has("value_floats")) return ListOf(node.Get("value_floats", kFloats).as<Floats>());
  Require(node.has("value"), "only dense constants of numbers are supported");
  return node.TensorAttribute("value");
}

void ConstantOfShape(Node& node) {
  Arguments arguments = {{"input_as_shape", true}};
  Strings inputs = {node.input(0)};
  if (node.has("value")) {
    const TensorDef& value = node.TensorAttribute("value");
    const DType dtype = SupportedDType(value.data_type);
    Require(value.tensor.size() == 1, "`value` must have one element");
    arguments["dtype"] = std::string(Name(dtype));
    if (dtype == DType::kFloat64) {
      inputs.push_back(node.Constant(value.tensor));
    } else if (kFloatTypes.contains(dtype)) {
      arguments["value"] = value.tensor.Cast(DType::kFloat32).ToVector<float>()[0];
    } else {
      arguments["value"] = value.tensor.Cast(DType::kInt64).ToVector<int64_t>()[0];
    }
  }
  node.Emit("ConstantFill", inputs, arguments);
}

void EyeLike(Node& node) {
  const Arguments diagonal = {{"k", node.Int("k", 0)}};
  const std::string ones =
      node.Add("ConstantFill", {node.input(0)}, {{"value", 1}, {"dtype", "bool"}});
  const std::string eye = node.Add("Tril", {node.Add("Triu", {ones}, diagonal)}, diagonal);
  if (!node.has("dtype")) return node.Emit("CastLike", {eye, node.input(0)});
  node.Emit("Cast", {eye}, {{"to", DTypeAttribute(node, "dtype")}});
}

void Trilu(Node& node) {
  const std::string type = node.Flag("upper", true) ? "Triu" : "Tril";
  const std::optional<Ints> k = node.constant_ints(1);
  if (k && k->size() == 1) return node.Emit(type, {node.input(0)}, {{"k", k->front()}});
  node.Emit(type, node.inputs());
}

void ShapeOf(Node& node) {
  if (node.opset() < 15 || !(node.has("start") || node.has("end"))) return Same(node);
  node.Emit("StridedSlice", {node.Add("Shape", node.inputs())},
            {{"starts", Ints{node.Int("start", 0)}},
             {"ends", Ints{node.Int("end", std::numeric_limits<int64_t>::max())}}});
}

void Reshape(Node& node) {
  Arguments arguments;
  if (node.opset() >= 14 && node.Flag("allowzero")) arguments["allow_zero"] = true;
  EmitWithList(node, "Reshape", "shape", 5, "shape", arguments);
}

void Squeeze(Node& node) {
  if (!node.has("axes") && !node.has_input(1))
    return node.Emit("Squeeze", node.inputs(), {{"all", true}});
  EmitWithList(node, "Squeeze", "axes", 13, "dims");
}

void Transpose(Node& node) {
  Arguments arguments;
  if (node.has("perm")) arguments["axes"] = node.Get("perm", kInts);
  const bool exchanges = !node.has("perm") || arguments["axes"].as<Ints>() == Ints{1, 0};
  // A product may read such a matrix as it is stored.
  if (exchanges && IsQuantizedMatrix(node.value(0)))
    return node.Defer("Transpose", {node.value(0)});
  node.Emit("Transpose", node.inputs(), arguments);
}

void Split(Node& node) {
  Arguments arguments = {{"axis", node.Int("axis", 0)}};
  if (node.opset() >= 18 && node.has("num_outputs")) {
    Require(node.Int("num_outputs") == node.num_outputs() && !node.has_input(1),
            "`num_outputs` must be the number of outputs, and comes in place of the input `split`");
    arguments["round_up"] = true;
  }
  EmitWithList(node, "Split", "split", 13, "split", arguments);
}

void Slice(Node& node) {
  if (node.opset() < 10)
    return node.Emit("StridedSlice", node.inputs(), node.Pass({"starts", "ends", "axes"}, kInts));
  const Strings names = {"starts", "ends", "axes", "steps"};
  Arguments arguments;
  bool is_constant = true;
  for (int i = 1; i <= std::ssize(names); ++i) {
    const std::optional<Ints> list = node.constant_ints(i);
    if (list) arguments[names[i - 1]] = *list;
    is_constant &= list || !node.has_input(i);
  }
  if (is_constant) return node.Emit("StridedSlice", {node.input(0)}, arguments);
  Strings inputs = {node.input(0), node.input(1), node.input(2),
                    node.has_input(3) ? node.input(3) : node.Vector({})};
  if (node.has_input(4)) inputs.push_back(node.input(4));
  node.Emit("StridedSlice", inputs);
}

void Pad(Node& node) {
  Strings modes = {"constant", "reflect", "edge"};
  if (node.opset() >= 19) modes.emplace_back("wrap");
  const Arguments mode = {{"mode", node.Choice("mode", modes)}};
  const std::string x = node.input(0);
  if (node.opset() < 11) {
    return node.Emit(
        "Pad",
        {x, node.Vector(node.Get("pads", kInts).as<Ints>()), node.Like(node.Float("value", 0), x)},
        mode);
  }
  Strings inputs = {x, node.input(1), node.has_input(2) ? node.input(2) : node.Like(0, x)};
  if (node.opset() >= 18 && node.has_input(3)) inputs.push_back(node.input(3));
  node.Emit("Pad", inputs, mode);
}

void RearrangeBlocks(Node& node) {
  const bool blocks_last = node.opset() >= 11 && node.Choice("mode", {"DCR", "CRD"}) == "CRD";
  node.Emit(node.type(), node.inputs(),
            {{"block_size", node.Int("blocksize")}, {"blocks_last", blocks_last}});
}

void Range(Node& node) {
  node.Ignore("stash_type");  // It is never below float32.
  if (node.opset() >= 27) node.ComputeWide();
  Same(node);
}

}  // namespace

Translators ShapeTranslators() {
  return {
      {"CenterCropPad", 18,
       [](Node& node) { node.Emit("CenterCropPad", node.inputs(), node.Pass({"axes"}, kInts)); }},
      {"Concat", 4,
       [](Node& node) { node.Emit("Concat", node.inputs(), {{"axis", node.Int("axis")}}); }},
      {"Constant", 1, [](Node& node) { node.BindConstant(ConstantValue(node)); }},
      {"ConstantOfShape", 9, ConstantOfShape},
      {"DepthToSpace", 1, RearrangeBlocks},
      {"Expand", 8, Same},
      {"EyeLike", 9, EyeLike},
      {"Flatten", 1,
       [](Node& node) { node.Emit("Flatten", node.inputs(), node.Pass({"axis"}, kInt)); }},
      {"Pad", 2, Pad},
      {"Range", 11, Range},
      {"Reshape", 5, Reshape},
      {"Shape", 1, ShapeOf},
      {"Size", 1, Same},
      {"Slice", 1, Slice},
      {"SpaceToDepth", 1, RearrangeBlocks},
      {"Split", 2, Split},
      {"Squeeze", 1, Squeeze},
      {"Tile", 6, [](Node& node) { node.Emit("NumpyTile", node.inputs()); }},
      {"Transpose", 1, Transpose},
      {"Trilu", 14, Trilu},
      {"Unsqueeze", 1, [](Node& node) { EmitWithList(node, "ExpandDims", "axes", 13, "dims"); }},
  };
}

}  // namespace doppio::onnx
