// Operators that draw random numbers.

#include <bit>

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

void ReadSeed(Node& node) {
  if (node.has("seed")) node.Seed(std::bit_cast<uint32_t>(node.Float("seed")));
}

// In the attribute `dtype`, else in that of input 0.
void EmitAsDType(Node& node, const std::string& x) {
  if (node.has("dtype")) return node.Emit("Cast", {x}, {{"to", DTypeAttribute(node, "dtype")}});
  node.Emit("CastLike", {x, node.input(0)});
}

void EmitRandom(Node& node, const std::string& type, Arguments arguments) {
  ReadSeed(node);
  const bool is_like = node.type().ends_with("Like");
  if (is_like && !node.has("dtype"))
    return EmitAsDType(node, node.Add(type, node.inputs(), arguments));
  arguments["dtype"] = DTypeAttribute(node, "dtype", 1);
  if (!is_like) arguments["shape"] = node.Get("shape", ArgumentKind::kInts);
  node.Emit(type, node.inputs(), arguments);
}

void RandomNormal(Node& node) {
  EmitRandom(node, "GaussianFill",
             {{"mean", node.Float("mean", 0)}, {"std", node.Float("scale", 1)}});
}

void RandomUniform(Node& node) {
  EmitRandom(node, "UniformFill", {{"min", node.Float("low", 0)}, {"max", node.Float("high", 1)}});
}

// True with this probability, in the shape of `like`.
std::string Chance(Node& node, const std::string& like, const std::string& probability) {
  return node.Add("LT", {node.Add("UniformFill", {like}),
                         node.Add("Cast", {probability}, {{"to", "float32"}})});
}

void Bernoulli(Node& node) {
  ReadSeed(node);
  EmitAsDType(node, Chance(node, node.input(0), node.input(0)));
}

// A sample is the number of classes whose running sum a uniform draw has passed.
void Multinomial(Node& node) {
  ReadSeed(node);
  const std::string wide = node.Add("Cast", {node.input(0)}, {{"to", "float64"}});
  const std::string sums = node.Add("CumSum", {node.Add("Softmax", {wide})}, {{"axis", 1}});
  const std::string edges = node.Add("StridedSlice", {sums},
                                     {{"starts", Ints{0}}, {"ends", Ints{-1}}, {"axes", Ints{1}}});
  const std::string shape =
      node.Add("Concat", {node.SizeAlong(wide, 0), node.Vector({node.Int("sample_size", 1), 1})},
               {{"axis", 0}});
  const std::string draws =
      node.Add("UniformFill", {shape}, {{"input_as_shape", true}, {"dtype", "float64"}});
  constexpr int kInt32 = 6;
  const std::string passed =
      node.Add("GE", {draws, node.Add("ExpandDims", {edges}, {{"dims", Ints{1}}})});
  node.Emit("ReduceSum",
            {node.Add("Cast", {passed}, {{"to", DTypeAttribute(node, "dtype", kInt32)}})},
            {{"axes", Ints{2}}, {"keepdims", false}});
}

void Dropout(Node& node) {
  const std::string x = node.input(0);
  const bool drops_nothing = node.opset() < 12 || node.constant_float(1) == 0;
  if (!node.has_input(2) || node.constant_float(2) == 0 || drops_nothing) {
    node.Ignore(node.opset() < 12 ? "ratio" : "seed");
    node.Emit("Alias", {x});
    if (!node.has_output(1)) return;
    const std::string kept = node.Add("ConstantFill", {x}, {{"value", 1}, {"dtype", "bool"}});
    return node.Add("CastLike", {kept, node.opset() < 10 ? x : kept}, {node.output(1)}, {});
  }
  if (node.has("seed")) node.Seed(static_cast<uint32_t>(node.Int("seed")));
  const std::string given =
      node.has_input(1) ? node.Add("CastLike", {node.input(1), x}) : node.Like(0.5, x);
  const std::string ratio = node.Add("Where", {node.input(2), given, node.Like(0, x)});
  const std::string kept = node.output(1);
  node.Add("Not", {Chance(node, x, ratio)}, {kept}, {});
  node.Emit("Where", {kept, node.Add("Div", {x, node.Add("Sub", {node.Like(1, x), ratio})}),
                      node.Like(0, x)});
}

}  // namespace

Translators RandomTranslators() {
  return {{"Bernoulli", 15, Bernoulli},           {"Dropout", 7, Dropout},
          {"Multinomial", 7, Multinomial},        {"RandomNormal", 1, RandomNormal},
          {"RandomNormalLike", 1, RandomNormal},  {"RandomUniform", 1, RandomUniform},
          {"RandomUniformLike", 1, RandomUniform}};
}

}  // namespace doppio::onnx
