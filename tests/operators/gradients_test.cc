// Holds every gradient, and the gradient of every gradient, to central differences in float64.

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/gradients.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

// Seeded, and all different, so that nothing ties.
Tensor Between(const Shape& shape, double low, double high) {
  static std::mt19937 generator;
  std::uniform_real_distribution<double> distribution(low, high);
  return Generate({kFloat64, shape}, [&](int64_t) { return distribution(generator); });
}
Tensor Any(const Shape& shape) { return Between(shape, -2, 2); }
Tensor Unit(const Shape& shape) { return Between(shape, 0.1, 0.9); }
Tensor Index(const Shape& shape, const Reals& values) { return Make({kInt32, shape}, values); }

struct Case {
  std::string type;
  Tensors inputs;
  Arguments arguments{};
  int outputs = 1;
  int orders = 2;
  Strings constants{};  // Inputs and outputs that no gradient passes.
};

void AddPointwise(std::vector<Case>& cases) {
  for (const char* type : {"Abs",        "Asinh",
                           "LogSoftmax", "Alias",
                           "Atan",       "Cbrt",
                           "Ceil",       "Copy",
                           "Cos",        "Cosh",
                           "Cube",       "Elu",
                           "Erf",        "Exp",
                           "Expm1",      "Floor",
                           "Gelu",       "Negative",
                           "Relu",       "Round",
                           "Selu",       "Sigmoid",
                           "Sign",       "HardSigmoid",
                           "LeakyRelu",  "Sin",
                           "Sinh",       "Sqr",
                           "Softplus",   "Softsign",
                           "Swish",      "Tanh",
                           "ReplaceNaN", "ThresholdedRelu"}) {
    cases.push_back({type, {Any({2, 5})}});
  }
  for (const char* type :
       {"Acos", "Atanh", "Asin", "Log", "Log1p", "Logit", "Reciprocal", "Rsqrt", "Sqrt", "Tan"}) {
    cases.push_back({type, {Unit({7})}});
  }
  for (const char* type : {"Add", "Sub", "Mul", "Div", "Pow"}) {
    cases.insert(cases.end(),
                 {{type, {Unit({2, 1, 3}), Unit({4, 1})}},
                  {type, {Unit({2, 3, 2}), Unit({3})}, {{"broadcast", 1}, {"axis", 1}}},
                  {type, {Unit({2}), Unit({2, 3})}, {{"align_axis", 0}}},
                  {type, {Unit({3, 3}), Unit({3, 1})}, {{"align_axis", 1}}}});
  }
  for (const char* type : {"Sum", "Mean", "Max", "Min"}) {
    cases.push_back({type, {Any({2, 3}), Any({3}), Any({2, 1})}});
  }
  cases.insert(cases.end(), {{"Gelu", {Any({9})}, {{"fast_gelu", true}}},
                             {"ReluN", {Any({9})}, {{"n", 1.0}}},
                             {"Clip", {Any({9})}, {{"min", -0.5}, {"max", 1.0}}},
                             {"Scale", {Any({3})}, {{"scale", 3.0}}},
                             {"Cast", {Any({3})}, {{"to", "float64"}}},
                             {"Acosh", {Between({3}, 1.5, 3)}},
                             {"Power", {Unit({2, 3}), Any({3})}},
                             {"Pow", {Unit({5})}, {{"exponent", 2.5}}},
                             {"PRelu", {Any({2, 3, 2}), Any({3})}},
                             {"Where", {Make({kBool, {3}}, {1, 0, 1}), Any({2, 3}), Any({2, 1})}},
                             {"ConstantFill", {Index({2}, {0, 0}), Any({1})}},
                             {"WeightedSum", {Any({4}), Any({1}), Any({4}), Any({})}},
                             {"Triu", {Any({2, 3, 4})}, {{"k", 1}}},
                             {"Tril", {Any({4, 3})}, {{"k", -1}}}});
}

void AddReductions(std::vector<Case>& cases) {
  for (const char* name : {"Sum", "Mean", "Max", "Min", "L1", "L2", "Prod", "LogSumExp"}) {
    cases.push_back(
        {StrCat("Reduce", name), {Any({2, 3, 2})}, {{"axes", Ints{0, 2}}, {"keepdims", 0}}});
  }
  for (const char* name : {"FrontSum", "FrontMean", "FrontMax", "BackSum", "BackMean", "BackMax"}) {
    cases.push_back({StrCat("Reduce", name), {Any({3, 2, 2})}, {{"num_reduce_dim", 2}}});
    cases.push_back({StrCat("Reduce", name), {Any({3, 3}), Index({3}, {1, 3, 2})}});
  }
  cases.insert(cases.end(),
               {{"SumElements", {Any({2, 3})}, {{"average", 1}}},
                {"CumSum", {Any({2, 5})}, {{"axis", 1}, {"exclusive", 1}, {"reverse", 1}}},
                {"SumSqrElements", {Any({2, 3})}},
                {"SumReduceLike", {Any({2, 3, 2}), Any({3})}, {{"axis", 1}}},
                {"DotProduct", {Any({2, 3}), Any({2, 3})}}});
}

void AddMoves(std::vector<Case>& cases) {
  const Tensor lengths = Index({3}, {3, 0, 2});
  const Tensor rows = Index({5}, {2, 0, 2, 3, 2});
  for (const char* mode : {"constant", "edge", "reflect"}) {
    cases.push_back(
        {"PadImage", {Any({1, 2, 3, 3})}, {{"mode", mode}, {"pads", Ints{2, 0, 1, 2}}}});
  }
  cases.insert(
      cases.end(),
      {{"Reshape", {Any({2, 6})}, {{"shape", Ints{3, -1}}}},
       {"Flatten", {Any({2, 3, 2})}},
       {"FlattenToVec", {Any({2, 3})}},
       {"Squeeze", {Any({2, 1, 2})}, {{"dims", Ints{1}}}},
       {"ExpandDims", {Any({2, 2})}, {{"dims", Ints{0}}}},
       {"Transpose", {Any({2, 3, 4})}, {{"axes", Ints{1, 2, 0}}}},
       {"NCHW2NHWC", {Any({1, 3, 2, 2})}},
       {"NHWC2NCHW", {Any({1, 3, 2, 2})}},
       {"Slice", {Any({4, 3, 3})}, {{"starts", Ints{1, 2, 0}}, {"ends", Ints{3, 3, 2}}}},
       {"Split", {Any({2, 5})}, {{"split", Ints{2, 3}}}, 2},
       {"Split", {Any({2, 3})}, {{"axis", 0}, {"add_axis", 1}}, 2},
       {"Concat", {Any({2, 1}), Any({2, 3})}},
       {"Concat", {Any({3}), Any({3})}, {{"axis", 1}, {"add_axis", 1}}},
       {"Expand", {Any({3, 1}), Index({3}, {2, 3, 2})}},
       {"Tile", {Any({2, 3})}, {{"tiles", 3}, {"axis", 1}}},
       {"Resize", {Any({1, 2, 3})}, {{"sizes", Ints{1, 5, 2}}, {"mode", "linear"}}},
       {"Resize", {Any({2, 3})}, {{"scales", Floats{2, 1.5}}}},
       {"ResizeLike", {Any({2, 3}), Index({6}, Reals(6))}},
       {"NumpyTile", {Any({2, 2}), Index({2}, {2, 3})}},
       {"MoveAxis", {Any({2, 3, 2})}, {{"source", 0}, {"destination", 2}}},
       {"StridedSlice",
        {Any({5, 4})},
        {{"starts", Ints{4, 1}}, {"ends", Ints{0, 4}}, {"steps", Ints{-3, 2}}}},
       {"Pad", {Any({2, 3}), Index({4}, {1, -1, 0, 2}), Any({})}},
       {"Pad", {Any({3}), Index({2}, {2, 1})}, {{"mode", "wrap"}}},
       {"CenterCropPad", {Any({4, 2}), Index({2}, {2, 3})}},
       {"DepthToSpace", {Any({1, 4, 2, 1})}, {{"block_size", 2}}},
       {"SpaceToDepth", {Any({1, 1, 2, 4})}, {{"block_size", 2}}},
       {"ChannelShuffle", {Any({1, 6, 2, 1})}, {{"group", 2}}},
       {"ResizeNearest", {Any({1, 2, 2, 3})}, {{"height_scale", 2.0}, {"width_scale", 1.5}}},
       {"Gather", {Any({4, 2}), Index({2, 2}, {3, -1, 0, 3})}},
       {"Gather", {Any({2, 4, 2}), rows}, {{"axis", 1}}},
       {"BatchGather", {Any({2, 3}), Index({2, 2}, {1, 1, 0, 2})}, {{"match_outer", 1}}},
       {"SparseToDense", {rows, Any({5, 2})}, {{"output_first_dim", 4}}},
       {"TopK", {Any({2, 5})}, {{"k", 2}}},
       {"LengthsSum", {Any({5, 2}), lengths}},
       {"LengthsMean", {Any({5, 2}), lengths}},
       {"SparseLengthsSum", {Any({4, 2}), rows, lengths}},
       {"SparseLengthsMean", {Any({4, 2}), rows, lengths}},
       {"SparseLengthsWeightedSum", {Any({4, 2}), Any({5}), rows, lengths}}});
}

void AddLayers(std::vector<Case>& cases) {
  const Tensor labels = Index({3}, {1, 0, 3});
  cases.insert(
      cases.end(),
      {{"FC", {Any({2, 2, 2}), Any({3, 4}), Any({3})}},
       {"FC", {Any({2, 2, 3}), Any({2, 3})}, {{"axis", 2}}},
       {"FCTransposed", {Any({2, 4}), Any({4, 3}), Any({3})}},
       {"MatMul", {Any({3, 2}), Any({4, 3})}, {{"trans_a", 1}, {"trans_b", 1}}},
       {"BatchMatMul", {Any({2, 1, 2, 3}), Any({2, 3, 2})}},
       {"BatchMatMul", {Any({2, 2, 3}), Any({3})}},
       {"ElementwiseLinear", {Any({2, 3}), Any({3}), Any({3})}},
       {"Dropout", {Any({5})}, {{"is_test", 1}}},
       {"Attention", {Any({2, 2, 2}), Any({3, 2}), Any({3, 2}), Any({3})}, {{"causal", 1}}},
       {"Softmax", {Any({2, 2, 2})}},
       {"LayerNorm", {Any({2, 4}), Any({4}), Any({4})}, {{"elementwise_affine", 1}}, 1, 1},
       {"GroupNorm", {Any({2, 4, 2}), Any({4}), Any({4})}, {{"group", 2}}},
       {"InstanceNorm", {Any({2, 3, 2}), Any({2}), Any({2})}, {{"order", "NHWC"}}},
       {"LRN", {Any({1, 4, 2, 1})}, {{"size", 3}, {"alpha", 0.5}, {"beta", 0.75}}},
       {"Normalize", {Any({2, 3})}},
       {"LabelCrossEntropy", {Unit({3, 4}), labels}},
       {"SoftmaxWithLoss", {Any({3, 4}), labels, Unit({3})}, {{"scale", 0.5}}, 2},
       {"SoftmaxWithLoss", {Any({2, 3}), Unit({2, 3})}, {{"label_prob", 1}}, 2},
       {"SigmoidCrossEntropyWithLogits", {Any({2, 3}), Unit({2, 3})}},
       {"SquaredL2Distance", {Any({2, 3}), Any({2, 3})}},
       {"AveragedLoss", {Any({2, 3})}}});
}

void AddImageLayers(std::vector<Case>& cases) {
  const Arguments window = {{"kernel", 2}, {"stride", 2}, {"pad", 1}};
  const auto channels = [] {
    return Tensors{Any({2, 2, 3}), Any({2}), Any({2}), Any({2}), Unit({2})};
  };
  cases.insert(
      cases.end(),
      {{"Conv", {Any({2, 2, 3, 4}), Any({3, 2, 2, 2}), Any({3})}, window, 1, 1},
       {"Conv",
        {Any({1, 5, 4}), Any({2, 2, 2})},
        {{"order", "NHWC"}, {"kernels", Ints{2}}, {"group", 2}, {"dilations", Ints{2}}},
        1,
        1},
       {"ConvTranspose", {Any({2, 2, 2, 3}), Any({2, 3, 2, 2}), Any({3})}, window, 1, 1},
       {"MaxPool", {Any({2, 2, 3, 4})}, window, 1, 1},
       {"AveragePool", {Any({2, 2, 3, 4})}, window, 1, 1},
       {"AveragePool", {Any({1, 2, 3, 2})}, {{"global_pooling", 1}}, 1, 1},
       {"AffineChannel", {Any({2, 2, 3}), Any({2}), Any({2})}, {{"is_learnable", 1}}, 1, 1},
       {"SpatialBN", channels(), {{"is_test", 1}}},
       {"SpatialBN", channels(), {}, 5, 1, {"x3", "x4", "y1", "y2", "y3", "y4"}}});
}

std::vector<Case> Cases() {
  std::vector<Case> cases;
  for (const auto add : {AddPointwise, AddReductions, AddMoves, AddLayers, AddImageLayers})
    add(cases);
  return cases;
}

// One operator, and a loss that is added to in stages.
class Experiment {
 public:
  Experiment(const Case& c, const Options& options) : options_(options) {
    Operator& op = net_.Add(c.type, {}, {}, c.arguments);
    for (const Tensor& input : c.inputs) {
      feeds_[op.inputs.emplace_back(StrCat("x", op.inputs.size()))] = input;
      if (input.dtype() == kFloat64) parameters_.push_back(op.inputs.back());
    }
    for (int i = 0; i < c.outputs; ++i) op.outputs.push_back(StrCat("y", i));
    results_ = op.outputs;
    for (const std::string& blob : c.constants) {
      std::erase(parameters_, blob);
      std::erase(results_, blob);
    }
  }

  // Differentiates a curved function of the last results. The gradients are the next results.
  void CheckNextOrder() {
    const std::string loss = AddLoss();
    Runner forward(net_, {.outputs = {loss}, .threads = 1});
    const Gradients gradients = AddGradients(net_, loss, {parameters_});
    results_.clear();
    for (const std::string& parameter : parameters_) {
      const auto& [values, indices] = gradients.at(parameter);
      results_.push_back(indices.empty() ? values : values + "_dense");
      if (!indices.empty())
        net_.Add("SparseToDense", {indices, values, parameter}, {results_.back()});
    }
    const Workspace workspace = Run(options_);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      EXPECT_TRUE(Same(workspace.Fetch(results_[i]), Differences(forward, loss, parameters_[i]),
                       {.relative = 1e-5, .absolute = 1e-6}))
          << results_[i];
    }
  }

 private:
  Workspace Run(Options options) const {
    Workspace workspace;
    workspace.Feed(feeds_);
    options.outputs = results_;
    Runner(net_, options).Run(workspace);
    return workspace;
  }

  std::string AddLoss() {
    const Workspace workspace = Run({});
    Strings terms;
    for (const std::string& result : results_) {
      const std::string& term = terms.emplace_back(result + "_term");
      feeds_[result + "_weights"] = Between(workspace.Fetch(result).shape(), -0.5, 0.5);
      net_.Add("Mul", {result, result + "_weights"}, {term});
      net_.Add("Atan", {term}, {term});
      net_.Add("SumElements", {term}, {term});
    }
    return net_.Add("Sum", terms, {results_[0] + "_loss"}).outputs[0];
  }

  Tensor Differences(Runner& forward, const std::string& loss, const std::string& parameter) const {
    constexpr double kStep = 1e-6;
    Workspace workspace;
    workspace.Feed(feeds_);
    const Tensor& x = feeds_.at(parameter);
    const auto loss_at = [&](int64_t position, double step) {
      const Tensor moved = x.Clone();
      moved.data<double>()[position] += step;
      workspace.Feed(parameter, moved);
      forward.Run(workspace);
      return *workspace.Fetch(loss).data<double>();
    };
    return Generate(x.spec(), [&](int64_t position) {
      return (loss_at(position, kStep) - loss_at(position, -kStep)) / (2 * kStep);
    });
  }

  Options options_;
  Net net_;
  NamedTensors feeds_;
  Strings parameters_;
  Strings results_;
};

const std::vector<Case>& Table() {
  static const std::vector<Case> kCases = Cases();
  return kCases;
}

class GradientsTest : public OperatorTest {
 protected:
  // Split, so that a GPU can compile the parts side by side.
  static void CheckShare(size_t share) {
    for (size_t i = share; i < Table().size(); i += kShares) {
      const Case& c = Table()[i];
      SCOPED_TRACE(StrCat("case ", i, ", ", c.type));
      Experiment experiment(c, options());
      for (int order = 0; order < c.orders; ++order) EXPECT_NO_THROW(experiment.CheckNextOrder());
    }
  }

 private:
  static constexpr size_t kShares = 3;
};

TEST_P(GradientsTest, FirstThirdMatchesFiniteDifferences) { CheckShare(0); }
TEST_P(GradientsTest, SecondThirdMatchesFiniteDifferences) { CheckShare(1); }
TEST_P(GradientsTest, LastThirdMatchesFiniteDifferences) { CheckShare(2); }

DOPPIO_TEST_ON(Devices(), GradientsTest);

}  // namespace
}  // namespace doppio::test
