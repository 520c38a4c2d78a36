// Linear models, SVMs, scalers and encoders, as scikit-learn exports them.

#include "doppio/runtime/transforms/onnx/classical.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace doppio::onnx {
namespace {

std::string AsDType(Node& node, const std::string& x, DType dtype) {
  return node.Add("Cast", {x}, {{"to", std::string(Name(dtype))}});
}

// A vector is one row.
std::string Rows(Node& node, const std::string& x) {
  return node.Add("Expand", {x, node.Vector({1, 1})});
}

std::string ListOfNumbers(Node& node, const std::string& name, DType dtype = DType::kFloat32) {
  const Reals numbers = NumbersOf(node, name);
  return ConstantOf(node, numbers, {std::ssize(numbers)}, dtype);
}

// x times the transpose of a matrix with this many rows.
std::string Times(Node& node, const std::string& x, const Reals& matrix, int64_t rows,
                  DType dtype) {
  Require(rows > 0 && std::ssize(matrix) % rows == 0, "its ", matrix.size(),
          " numbers do not make ", rows, " rows");
  return node.Add("FC", {x, ConstantOf(node, matrix, {rows, std::ssize(matrix) / rows}, dtype)});
}

std::string PlusNumbers(Node& node, const std::string& x, const std::string& name, DType dtype) {
  return NumbersOf(node, name).empty() ? x : node.Add("Add", {x, ListOfNumbers(node, name, dtype)});
}

std::string LinearScores(Node& node, int64_t count, const std::string& intercepts) {
  const std::string x = Rows(node, AsDType(node, node.input(0), DType::kFloat32));
  return PlusNumbers(node, Times(node, x, NumbersOf(node, "coefficients"), count, DType::kFloat32),
                     intercepts, DType::kFloat32);
}

void LinearRegressor(Node& node) {
  node.Emit("Alias", {Transformed(node, LinearScores(node, node.Int("targets", 1), "intercepts"),
                                  PostTransform(node))});
}

void LinearClassifier(Node& node) {
  node.Ignore("multi_class");  // `post_transform` says what it means.
  const int64_t count = node.has("intercepts") ? std::ssize(NumbersOf(node, "intercepts"))
                                               : CountClasses(node, "classlabels_ints");
  std::string scores = LinearScores(node, count, "intercepts");
  if (count == 1) scores = BothSides(node, scores, false);
  EmitClasses(node, "classlabels_ints", scores, Transformed(node, scores, PostTransform(node)));
}

// Of each row with each support vector. float64 keeps distances that are differences of squares.
std::string KernelValues(Node& node, int64_t count) {
  const std::string type = node.Choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Reals parameters = NumbersOf(node, "kernel_params");
  parameters.resize(3);
  const std::string x = Rows(node, AsDType(node, node.input(0), DType::kFloat64));
  const Reals vectors = NumbersOf(node, "support_vectors");
  std::string dots = Times(node, x, vectors, count, DType::kFloat64);
  if (type == "LINEAR") return dots;
  if (type == "RBF") {
    Reals squares(count);
    for (size_t i = 0; i < vectors.size(); ++i)
      squares[i / (vectors.size() / count)] += vectors[i] * vectors[i];
    const std::string own = node.Add("ReduceSum", {node.Add("Sqr", {x})}, {{"axes", Ints{1}}});
    const std::string distances =
        node.Add("Sum", {node.Add("Scale", {dots}, {{"scale", -2.0}}), own,
                         ConstantOf(node, squares, {count}, DType::kFloat64)});
    return node.Add("Exp", {node.Add("Scale", {distances}, {{"scale", -parameters[0]}})});
  }
  const std::string line = node.Add(
      "Add", {node.Add("Scale", {dots}, {{"scale", parameters[0]}}), node.Like(parameters[1], x)});
  return type == "POLY" ? node.Add("Pow", {line}, {{"exponent", parameters[2]}})
                        : node.Add("Tanh", {line});
}

std::string Decisions(Node& node, int64_t supports, const Reals& coefficients, int64_t count) {
  const std::string sums =
      Times(node, KernelValues(node, supports), coefficients, count, DType::kFloat64);
  return AsDType(node, PlusNumbers(node, sums, "rho", DType::kFloat64), DType::kFloat32);
}

void IgnoreKernel(Node& node) {
  for (const char* name : {"kernel_type", "kernel_params"}) node.Ignore(name);
}

void SvmRegressor(Node& node) {
  const int64_t supports = node.Int("n_supports", 0);
  if (supports == 0) IgnoreKernel(node);
  std::string y = supports > 0 ? Decisions(node, supports, NumbersOf(node, "coefficients"), 1)
                               : LinearScores(node, 1, "rho");
  if (node.Flag("one_class"))
    y = node.Add("Where",
                 {node.Add("GT", {y, node.Like(0, y)}), node.Like(1, y), node.Like(-1, y)});
  node.Emit("Alias", {Transformed(node, y, PostTransform(node))});
}

// Each pair of classes has a decision, made from the support vectors of those two, and a vote.
void SvmClassifier(Node& node) {
  const int64_t classes = CountClasses(node, "classlabels_ints");
  const Reals sizes = NumbersOf(node, "vectors_per_class");
  if (sizes.empty()) {
    IgnoreKernel(node);
    const std::string scores = LinearScores(node, classes, "rho");
    return EmitClasses(node, "classlabels_ints", scores,
                       Transformed(node, scores, PostTransform(node)));
  }
  const Reals given = NumbersOf(node, "coefficients");
  const double total = std::reduce(sizes.begin(), sizes.end());
  Require(std::ssize(sizes) == classes && classes >= 2 && std::ranges::min(sizes) >= 0 &&
              total * static_cast<double>(classes - 1) == static_cast<double>(given.size()),
          "its coefficients do not fit `vectors_per_class`");
  const auto supports = static_cast<int64_t>(total);
  Ints starts = {0};
  for (const double size : sizes) starts.push_back(starts.back() + static_cast<int64_t>(size));
  const int64_t pairs = classes * (classes - 1) / 2;
  Require(NumElements({pairs, supports + classes}) <= (1 << 28),
          "it has too many classes and support vectors");
  Reals coefficients(pairs * supports);
  Reals votes(classes * pairs);
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j, ++pair) {
      for (const auto& [own, row] : {std::pair{i, j - 1}, {j, i}})
        std::copy_n(given.begin() + row * supports + starts[own], starts[own + 1] - starts[own],
                    coefficients.begin() + pair * supports + starts[own]);
      votes[i * pairs + pair] = 1;
      votes[j * pairs + pair] = -1;
    }
  }
  const std::string decisions = Decisions(node, supports, coefficients, pairs);
  const std::string wins = node.Add("Where", {node.Add("GT", {decisions, node.Like(0, decisions)}),
                                              node.Like(1, decisions), node.Like(-1, decisions)});
  std::string scores = classes == 2 ? BothSides(node, decisions, false) : decisions;
  if (!NumbersOf(node, "prob_a").empty()) {
    const std::string odds =
        PlusNumbers(node, node.Add("Mul", {decisions, ListOfNumbers(node, "prob_a")}), "prob_b",
                    DType::kFloat32);
    scores = node.Add("CouplePairs",
                      {node.Add("Clip", {node.Add("Sigmoid", {node.Add("Negative", {odds})})},
                                {{"min", 1e-7}, {"max", 1 - 1e-7}})});
  }
  node.Ignore("prob_b");
  EmitClasses(node, "classlabels_ints", Times(node, wins, votes, classes, DType::kFloat32),
              Transformed(node, scores, PostTransform(node)));
}

void Scaler(Node& node) {
  std::string y = AsDType(node, node.input(0), DType::kFloat32);
  if (!NumbersOf(node, "offset").empty()) y = node.Add("Sub", {y, ListOfNumbers(node, "offset")});
  node.Emit("Mul",
            {y, NumbersOf(node, "scale").empty() ? node.Like(1, y) : ListOfNumbers(node, "scale")});
}

void Normalizer(Node& node) {
  const std::string kind = node.Choice("norm", {"MAX", "L1", "L2"});
  const std::string x = AsDType(node, node.input(0), DType::kFloat32);
  const std::string norm =
      node.Add(kind == "MAX" ? "ReduceMax" : "Reduce" + kind, {x}, {{"axes", Ints{-1}}});
  node.Emit("Div", {x, node.Add("Where",
                                {node.Add("EQ", {norm, node.Like(0, x)}), node.Like(1, x), norm})});
}

void Binarizer(Node& node) {
  const std::string x = node.input(0);
  node.Emit("CastLike",
            {node.Add("GT", {AsDType(node, x, DType::kFloat64),
                             ConstantOf(node, {node.Float("threshold", 0)}, {}, DType::kFloat64)}),
             x});
}

// As EQ, but NaN is NaN.
std::string Matches(Node& node, const std::string& x, const Tensor& keys) {
  const std::string values = node.Constant(keys);
  const std::string own = AsDType(node, x, keys.dtype());
  const std::string equal = node.Add("EQ", {own, values});
  return kFloatTypes.contains(keys.dtype())
             ? node.Add("Or", {equal, node.Add("And", {node.Add("IsNaN", {own}),
                                                       node.Add("IsNaN", {values})})})
             : equal;
}

void Imputer(Node& node) {
  const bool is_real = node.has("imputed_value_floats");
  const std::string x = node.input(0);
  node.Ignore(is_real ? "replaced_value_int64" : "replaced_value_float");
  const Tensor missing = is_real ? Tensor::From<float>({}, {node.Float("replaced_value_float", 0)})
                                 : Tensor::From<int64_t>({}, {node.Int("replaced_value_int64", 0)});
  const std::string values =
      is_real ? ListOfNumbers(node, "imputed_value_floats")
              : node.Vector(node.Get("imputed_value_int64s", ArgumentKind::kInts).as<Ints>());
  node.Emit("Where", {Matches(node, x, missing), node.Add("CastLike", {values, x}), x});
}

std::string WithLastDimension(Node& node, const std::string& x) {
  return node.Add("ExpandDims", {x}, {{"dims", Ints{-1}}});
}

void OneHotEncoder(Node& node) {
  Require(node.has("cats_int64s"), "only categories that are numbers are supported");
  const Ints& categories = node.Get("cats_int64s", ArgumentKind::kInts).as<Ints>();
  std::string hot = AsDType(node,
                            Matches(node, WithLastDimension(node, node.input(0)),
                                    Tensor::From({std::ssize(categories)}, categories)),
                            DType::kFloat32);
  if (!node.Flag("zeros", true)) {
    // An unknown category is then an index that is out of range.
    const std::string found =
        AsDType(node, node.Add("ReduceMax", {hot}, {{"axes", Ints{-1}}}), DType::kInt64);
    hot = node.Add("Mul", {hot, node.Add("Gather", {ConstantOf(node, {1}, {1}),
                                                    node.Add("Sub", {node.Scalar(1), found})})});
  }
  node.Emit("Alias", {hot});
}

// The attribute `name`, with the ending of one of its kinds. Undefined if it is text.
Tensor ListOfAnyKind(Node& node, const std::string& name) {
  if (node.has(name + "_tensor")) return node.TensorAttribute(name + "_tensor").tensor;
  const auto list = [](const auto& values) { return Tensor::From({std::ssize(values)}, values); };
  if (node.has(name + "_floats"))
    return list(node.Get(name + "_floats", ArgumentKind::kFloats).as<Floats>());
  return node.has(name + "_int64s")
             ? list(node.Get(name + "_int64s", ArgumentKind::kInts).as<Ints>())
             : Tensor();
}

void LabelEncoder(Node& node) {
  const Tensor keys = ListOfAnyKind(node, "keys");
  Require(keys.defined(), "only keys that are numbers are supported");
  const std::string found = Matches(node, WithLastDimension(node, node.input(0)), keys);
  const std::string numbers = node.Add("Range", {node.Scalar(keys.size())});
  const std::string place =
      node.Add("ReduceMin", {node.Add("Where", {found, numbers, node.Scalar(keys.size())})},
               {{"axes", Ints{-1}}, {"keepdims", false}});
  for (const char* name : {"default_float", "default_int64", "default_string"}) node.Ignore(name);
  const Tensor values = ListOfAnyKind(node, "values");
  if (!values.defined()) {
    Strings labels = node.Get("values_strings", ArgumentKind::kStrings).as<Strings>();
    labels.push_back(node.String("default_string", "_Unused"));
    node.Emit("Alias", {place});
    return node.Label(0, std::move(labels));
  }
  const Tensor fallback = node.has("default_tensor") ? node.TensorAttribute("default_tensor").tensor
                          : kFloatTypes.contains(values.dtype())
                              ? Tensor::From<float>({1}, {node.Float("default_float", -0.0F)})
                              : Tensor::From<int64_t>({1}, {node.Int("default_int64", -1)});
  node.Emit(
      "Gather",
      {node.Add("Concat", {node.Constant(values), node.Constant(fallback.Cast(values.dtype()))},
                {{"axis", 0}}),
       place});
}

void ArrayFeatureExtractor(Node& node) {
  const Value& x = node.labelled_value(0);
  node.Emit("Alias",
            {Rows(node, node.Add("Gather", {node.Use(x), node.Add("FlattenToVec", {node.input(1)})},
                                 {{"axis", -1}, {"wrap_indices", false}}))});
  node.Label(0, x.labels);
}

void FeatureVectorizer(Node& node) {
  const Ints& widths = node.Get("inputdimensions", ArgumentKind::kInts).as<Ints>();
  Require(std::ssize(widths) == node.num_inputs(),
          "`inputdimensions` must have a value for each input");
  Strings parts;
  for (int i = 0; i < node.num_inputs(); ++i)
    parts.push_back(node.Add("Reshape", {Rows(node, AsDType(node, node.input(i), DType::kFloat32))},
                             {{"shape", Ints{0, widths[i]}}}));
  node.Emit("Concat", parts, {{"axis", 1}});
}

// A list of maps stays the matrix of their values.
void ZipMap(Node& node) {
  Value scores = node.value(0);
  scores.is_map = true;
  if (node.has("classlabels_strings")) {
    scores.labels = node.Get("classlabels_strings", ArgumentKind::kStrings).as<Strings>();
  } else {
    for (const int64_t label : node.Get("classlabels_int64s", ArgumentKind::kInts).as<Ints>())
      scores.labels.push_back(std::to_string(label));
  }
  node.Bind(0, std::move(scores));
}

}  // namespace

Reals NumbersOf(Node& node, const std::string& name) {
  for (const std::string& own : {name + "_as_tensor", name}) {
    if (node.has(own)) return node.Numbers(own).Cast(DType::kFloat64).ToVector<double>();
  }
  return {};
}

std::string ConstantOf(Node& node, const Reals& numbers, const Shape& shape, DType dtype) {
  return node.Constant(Tensor::From(shape, numbers).Cast(dtype));
}

std::string PostTransform(Node& node) {
  return node.Choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"});
}

std::string Transformed(Node& node, const std::string& scores, const std::string& transform) {
  if (transform == "NONE") return scores;
  if (transform != "SOFTMAX_ZERO")
    return node.Add(transform == "SOFTMAX" ? "Softmax" : "Sigmoid", {scores});
  const std::string is_zero = node.Add("EQ", {scores, node.Like(0, scores)});
  return node.Add(
      "Softmax",
      {node.Add("Where",
                {is_zero, node.Like(-std::numeric_limits<double>::infinity(), scores), scores})});
}

std::string BothSides(Node& node, const std::string& score, bool is_probability) {
  return node.Add("Concat",
                  {node.Add("Sub", {node.Like(is_probability ? 1 : 0, score), score}), score},
                  {{"axis", 1}});
}

int64_t CountClasses(Node& node, const std::string& integers) {
  if (!node.has("classlabels_strings"))
    return std::ssize(node.Get(integers, ArgumentKind::kInts).as<Ints>());
  return std::ssize(node.Get("classlabels_strings", ArgumentKind::kStrings).as<Strings>());
}

void EmitClasses(Node& node, const std::string& integers, const std::string& merits,
                 const std::string& scores) {
  const std::string best = node.Add("ArgMax", {merits}, {{"keepdims", false}});
  if (node.has("classlabels_strings")) {
    node.Emit("Alias", {best});
    node.Label(0, node.Get("classlabels_strings", ArgumentKind::kStrings).as<Strings>());
  } else {
    node.Emit("Gather", {node.Vector(node.Get(integers, ArgumentKind::kInts).as<Ints>()), best});
  }
  node.Add("Cast", {scores}, {node.output(1)}, {{"to", "float32"}});
}

Translators ClassicalTranslators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", 1, ArrayFeatureExtractor},
      {"ai.onnx.ml.Binarizer", 1, Binarizer},
      {"ai.onnx.ml.FeatureVectorizer", 1, FeatureVectorizer},
      {"ai.onnx.ml.Imputer", 1, Imputer},
      {"ai.onnx.ml.LabelEncoder", 2, LabelEncoder},
      {"ai.onnx.ml.LinearClassifier", 1, LinearClassifier},
      {"ai.onnx.ml.LinearRegressor", 1, LinearRegressor},
      {"ai.onnx.ml.Normalizer", 1, Normalizer},
      {"ai.onnx.ml.OneHotEncoder", 1, OneHotEncoder},
      {"ai.onnx.ml.SVMClassifier", 1, SvmClassifier},
      {"ai.onnx.ml.SVMRegressor", 1, SvmRegressor},
      {"ai.onnx.ml.Scaler", 1, Scaler},
      {"ai.onnx.ml.ZipMap", 1, ZipMap},
  };
}

}  // namespace doppio::onnx
