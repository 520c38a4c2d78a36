// Convolutions, pooling, and operators that sample images.

#include <algorithm>

#include "doppio/runtime/transforms/onnx/dequantized.h"

namespace doppio::onnx {
namespace {

using enum ArgumentKind;

// Values of `legacy_pad`.
enum Padding : uint8_t { kOddLast = 2, kOddFirst = 4, kRoundUp = 5 };

void ConvTranspose(Node& node) {
  Arguments arguments = WindowArguments(node);
  arguments["group"] = node.Int("group", 1);
  if (node.has("output_padding")) arguments["adjs"] = node.Get("output_padding", kInts);
  if (!node.has("output_shape") && !arguments.contains("legacy_pad"))
    return node.Emit("ConvTranspose", node.inputs(), arguments);
  if (node.has("output_shape")) arguments["sizes"] = node.Get("output_shape", kInts);
  arguments.erase("pads");
  arguments.emplace("legacy_pad", int{kOddFirst});
  node.Emit("ConvTransposeToSize", node.inputs(), arguments);
}

void Conv(Node& node) {
  Arguments arguments = WindowArguments(node);
  arguments["group"] = node.Int("group", 1);
  if (!TryQuantizedConv(node, arguments)) node.Emit("Conv", node.inputs(), arguments);
}

void DeformConv(Node& node) {
  Arguments arguments = WindowArguments(node);
  arguments.merge(node.Pass({"group", "offset_group"}, kInt));
  node.Emit(
      "DeformConv",
      {node.input(0), node.input(1), node.input(2), node.input_or_none(3), node.input_or_none(4)},
      arguments);
}

void OfWindows(Node& node) { node.Emit(node.type(), node.inputs(), WindowArguments(node)); }

void AveragePool(Node& node) {
  Arguments arguments = PoolArguments(node);
  arguments["count_include_pad"] = node.Flag("count_include_pad");
  node.Emit("AveragePool", node.inputs(), arguments);
}

void MaxPool(Node& node) {
  Arguments arguments = PoolArguments(node);
  if (!TryQuantizedMaxPool(node, arguments)) node.Emit("MaxPool", node.inputs(), arguments);
  if (node.opset() < 8) return;
  arguments["column_major"] = node.Flag("storage_order");
  if (node.has_output(1)) node.Add("MaxPoolIndices", node.inputs(), {node.output(1)}, arguments);
}

void EmitLpPool(Node& node, const Arguments& window, const std::string& taps) {
  node.ComputeWide();
  const auto p = static_cast<double>(node.Int("p", 2));
  Require(p > 0, "`p` must be positive");
  const std::string powers = node.Add("Pow", {node.Add("Abs", node.inputs())}, {{"exponent", p}});
  const std::string mean = node.Add("AveragePool", {powers}, window);
  const std::string sum = node.Add("Mul", {mean, node.Add("CastLike", {taps, mean})});
  node.Emit("Power", {sum, node.Like(1 / p, sum)});
}

void LpPool(Node& node) {
  Require(node.opset() < 18 || !node.Flag("ceil_mode"), "`ceil_mode` is not supported");
  Arguments window = PoolArguments(node);
  window["count_include_pad"] = true;
  EmitLpPool(node, window, node.Scalar(NumElements(window.at("kernels").as<Ints>())));
}

void GlobalLpPool(Node& node) {
  const std::string sizes = node.Add("StridedSlice", {node.Add("Shape", node.inputs())},
                                     {{"starts", Ints{2}}, {"ends", Ints{kMaxRank}}});
  EmitLpPool(node, {{"global_pooling", true}}, node.Add("ReduceProd", {sizes}));
}

void GlobalPool(Node& node) {
  node.Emit(node.type().substr(std::string_view("Global").size()), node.inputs(),
            {{"global_pooling", true}});
}

void RoiAlign(Node& node) {
  node.ComputeWide();
  node.Choice("mode", {"avg"});
  const bool aligned =
      node.opset() >= 16 && node.Choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const std::string images = node.Add(
      "ExpandDims", {node.Add("CastLike", {node.input(2), node.input(1)})}, {{"dims", Ints{1}}});
  node.Emit("RoIAlign", {node.input(0), node.Add("Concat", {images, node.input(1)}, {{"axis", 1}})},
            {{"aligned", aligned},
             {"pooled_h", node.Int("output_height", 1)},
             {"pooled_w", node.Int("output_width", 1)},
             {"sampling_ratio", node.Int("sampling_ratio", 0)},
             {"spatial_scale", node.Float("spatial_scale", 1)}});
}

// Makes input `index` the argument `name` if it is constant, else gives its blob. An empty vector
// stands for one that is left out.
std::string ListInput(Node& node, int index, DType dtype, const std::string& name,
                      Arguments& arguments) {
  const Tensor constant = node.constant(index);
  if (node.has_input(index) && !constant.defined())
    return node.Add("Cast", {node.input(index)}, {{"to", std::string(Name(dtype))}});
  if (constant.defined() && dtype == DType::kInt64) {
    arguments[name] = constant.Cast(dtype).ToVector<int64_t>();
  } else if (constant.defined()) {
    arguments[name] = constant.Cast(dtype).ToVector<float>();
  }
  return "";
}

void EmitResize(Node& node, Strings lists, const Arguments& arguments) {
  while (!lists.empty() && lists.back().empty()) lists.pop_back();
  Strings inputs = {node.input(0)};
  for (const std::string& list : lists)
    inputs.push_back(list.empty() ? node.Constant(Tensor({DType::kFloat32, {0}})) : list);
  node.Emit("Resize", inputs, arguments);
}

// Also Resize at opset 10.
void Upsample(Node& node) {
  const std::string mode = node.Choice("mode", {"nearest", "linear", "bilinear"});
  Arguments arguments = {{"mode", mode == "bilinear" ? "linear" : mode},
                         {"coordinates", "asymmetric"},
                         {"rounding", "floor_if_enlarging"}};
  if (node.opset() >= 9)
    return EmitResize(node, {ListInput(node, 1, DType::kFloat32, "scales", arguments)}, arguments);
  arguments["scales"] = node.Get("scales", kFloats);
  EmitResize(node, {}, arguments);
}

void Resize(Node& node) {
  if (node.opset() < 11) return Upsample(node);
  Arguments arguments = node.Pass({"cubic_coeff_a", "extrapolation_value"}, kFloat);
  arguments["exclude_outside"] = node.Flag("exclude_outside");
  arguments["mode"] = node.Choice("mode", {"nearest", "linear", "cubic"});
  arguments["coordinates"] =
      node.Choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  arguments["rounding"] =
      node.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (node.opset() >= 18) {
    arguments.merge(node.Pass({"axes"}, kInts));
    arguments["antialias"] = node.Flag("antialias");
    arguments["aspect"] =
        node.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  }
  EmitResize(node,
             {ListInput(node, 2, DType::kFloat32, "scales", arguments),
              ListInput(node, 3, DType::kInt64, "sizes", arguments),
              ListInput(node, 1, DType::kFloat32, "region", arguments)},
             arguments);
}

void GridSample(Node& node) {
  std::string mode = node.opset() < 20 ? node.Choice("mode", {"bilinear", "nearest", "bicubic"})
                                       : node.Choice("mode", {"linear", "nearest", "cubic"});
  if (mode.starts_with("bi")) mode.erase(0, 2);
  node.Emit("GridSample", node.inputs(),
            {{"mode", mode},
             {"padding", node.Choice("padding_mode", {"zeros", "border", "reflection"})},
             {"align_corners", node.Flag("align_corners")}});
}

}  // namespace

Arguments PoolArguments(Node& node) {
  node.Get("kernel_shape", kInts);
  Arguments arguments = WindowArguments(node);
  // Under `auto_pad`, both modes give the same sizes.
  if (node.opset() >= 10 && node.Flag("ceil_mode") && node.String("auto_pad", "") != "VALID")
    arguments.emplace("legacy_pad", int{kRoundUp});
  return arguments;
}

Arguments WindowArguments(Node& node) {
  Arguments arguments = node.Pass({"strides", "dilations", "pads"}, kInts);
  if (node.has("kernel_shape")) arguments["kernels"] = node.Get("kernel_shape", kInts);
  const std::string padding =
      node.String("auto_pad", "").empty()
          ? "NOTSET"
          : node.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (padding == "NOTSET") return arguments;
  Require(!node.has("pads") || std::ranges::all_of(arguments.at("pads").as<Ints>(),
                                                   [](int64_t pad) { return pad == 0; }),
          "it has both `auto_pad` and `pads`");
  if (padding != "VALID")
    arguments["legacy_pad"] = int{padding == "SAME_UPPER" ? kOddLast : kOddFirst};
  return arguments;
}

Translators WindowTranslators() {
  return {
      {"AffineGrid", 20,
       [](Node& node) {
         node.Emit("AffineGrid", node.inputs(), node.Pass({"align_corners"}, kInt));
       }},
      {"AveragePool", 7, AveragePool},
      {"Col2Im", 18, OfWindows},
      {"Conv", 1, Conv},
      {"ConvTranspose", 1, ConvTranspose},
      {"DeformConv", 19, DeformConv},
      {"GlobalAveragePool", 1, GlobalPool},
      {"GlobalLpPool", 2, GlobalLpPool},
      {"GlobalMaxPool", 1, GlobalPool},
      {"GridSample", 16, GridSample},
      {"LpPool", 2, LpPool},
      {"MaxPool", 1, MaxPool},
      {"MaxUnpool", 9, OfWindows},
      {"Resize", 10, Resize},
      {"RoiAlign", 10, RoiAlign},
      {"Upsample", 7, Upsample},
  };
}

}  // namespace doppio::onnx
