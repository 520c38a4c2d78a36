// Layer norm, GELU and attention, as exporters write them out. Only attention is a pattern.

#include <limits>
#include <numbers>
#include <utility>

#include "doppio/runtime/testing.h"
#include "doppio/tests/support/net_test.h"
#include "doppio/tests/support/values.h"

namespace doppio::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr int64_t kBatch = 2;
constexpr int64_t kLength = 7;
constexpr int64_t kHeads = 3;
constexpr int64_t kDepth = 8;
constexpr int64_t kFeatures = kHeads * kDepth;
constexpr float kLowest = std::numeric_limits<float>::lowest();

Tensor Random(const Shape& shape) { return RandomTensor(shape, DType::kFloat32, -1, 1); }

// Writes a net as nested calls, runs it, and tells which operators the compiler found in it.
class Patterns : public NetTest {
 protected:
  using Name = std::string;

  Patterns() {
    for (const char* name : {"x", "k", "v"}) Feed(name, Random({kBatch, kLength, kFeatures}));
    for (const char* name : {"gamma", "beta"}) Feed(name, Random({kFeatures}));
    Feed("w", Random({kFeatures, kFeatures}));
    Feed("padding", Generate({DType::kFloat32, {kBatch, 1, 1, kLength}},
                             [](int64_t i) { return i > kLength + 3 ? kLowest : 0; }));
    // The first query sees no key.
    Feed("sees", Generate({DType::kBool, {kLength, kLength}},
                          [](int64_t i) { return i % kLength < i / kLength; }));
  }

  void Feed(const Name& name, const Tensor& tensor) { workspace.Feed(name, tensor); }

  Name Op(const std::string& type, Strings inputs, Arguments arguments = {}) {
    Name output = StrCat('t', blobs_++);
    operators_.push_back({type, std::move(inputs), {output}, std::move(arguments)});
    return output;
  }
  Name Number(double value) {
    return Op("ConstantFill", {}, {{"value", static_cast<float>(value)}, {"shape", Ints{1}}});
  }
  Name Add(const Name& a, const Name& b) { return Op("Add", {a, b}); }
  Name Mul(const Name& a, const Name& b) { return Op("Mul", {a, b}); }
  Name Div(const Name& a, const Name& b) { return Op("Div", {a, b}); }
  Name Mean(const Name& x, const Ints& axes) { return Op("ReduceMean", {x}, {{"axes", axes}}); }
  Name Reshape(const Name& x, const Ints& shape) { return Op("Reshape", {x}, {{"shape", shape}}); }
  Name Transpose(const Name& x, const Ints& axes) { return Op("Transpose", {x}, {{"axes", axes}}); }
  Name Product(const Name& a, const Name& b) { return Op("BatchMatMul", {a, b}); }
  Name Softmax(const Name& x) { return Op("Softmax", {x}, {{"axis", -1}}); }

  Name Centered(const Name& x, const Ints& axes = {-1}) { return Op("Sub", {x, Mean(x, axes)}); }
  Name Variance(const Name& centered, const Ints& axes = {-1}) {
    return Add(Mean(Op("Pow", {centered, Number(2)}), axes), Number(0.125));
  }
  Name Standardized(const Name& x, const Ints& axes = {-1}) {
    const Name centered = Centered(x, axes);
    return Div(centered, Op("Sqrt", {Variance(centered, axes)}));
  }

  Name ErfGelu(const Name& x, double divisor = std::numbers::sqrt2) {
    return Mul(Mul(x, Add(Op("Erf", {Div(x, Number(divisor))}), Number(1))), Number(0.5));
  }

  Name Heads(const Name& x, const Ints& axes = {0, 2, 1, 3}) {
    return Transpose(Reshape(x, {kBatch, kLength, kHeads, kDepth}), axes);
  }
  Name Keys() { return Heads("k", {0, 2, 3, 1}); }
  Name Scores() { return Div(Product(Heads("x"), Keys()), Number(3)); }
  Name Mixed(const Name& weights) {
    return Reshape(Transpose(Product(weights, Heads("v")), {0, 2, 1, 3}),
                   {kBatch, kLength, kFeatures});
  }

  Net Written(const Strings& outputs) const { return MakeNet(operators_, outputs); }

  // Checks the outputs against those of the operators run one by one, and starts a new net.
  Strings Found(const Strings& outputs, double tolerance = 1e-5) {
    const Net net = MakeNet(std::exchange(operators_, {}), outputs);
    Runner plain(net, {.optimize = false});
    EXPECT_THAT(plain.Explain(workspace), testing::Not(HasSubstr("part of")));
    plain.Run(workspace);
    Tensors expected;
    for (const Name& name : outputs) expected.push_back(workspace.Fetch(name).Clone());

    Runner runner(net, options());
    explanation = runner.Explain(workspace);
    steps.clear();
    for (const StepTime& step : runner.Profile(workspace)) steps.push_back(step.name);
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_TRUE(Same(workspace.Fetch(outputs[i]), expected[i], {.absolute = tolerance}));
    return explanation.find("part of an Attention") == std::string::npos ? Strings{}
                                                                         : Strings{"an Attention"};
  }

  void ExpectOneStep(const Name& y, const std::string& pattern) {
    EXPECT_THAT(Found({y}), ElementsAre(pattern));
    EXPECT_THAT(steps, SizeIs(1));
  }

  size_t CountSteps(const Name& y) {
    Found({y});
    return steps.size();
  }

  Name Cast(const Name& x, const char* to) { return Op("Cast", {x}, {{"to", to}}); }
  Name Places(const Ints& shape) {
    const auto count = [&](int64_t n) { return Op("Constant", {}, {{"value", Count(n)}}); };
    return Reshape(Op("Range", {count(0), count(kLength), count(1)}), shape);
  }

  Strings steps;
  std::string explanation;

 private:
  std::vector<Operator> operators_;
  int blobs_ = 0;
};
DOPPIO_TEST_ON((std::vector<Target>{{kCpu}, {kCuda}}), Patterns);

TEST_P(Patterns, AnyNormIsOneStep) {
  EXPECT_EQ(CountSteps(Add(Mul(Standardized("x"), "gamma"), "beta")), 1);
  EXPECT_EQ(CountSteps(Add("beta", Mul("gamma", Standardized("x", {1, 2})))), 1);
  EXPECT_EQ(CountSteps(Add(Mul(Standardized("x"), "gamma"), "k")), 1);
  EXPECT_EQ(CountSteps(Standardized("x", {1})), 1);
  EXPECT_EQ(CountSteps(Standardized(Transpose("x", {2, 1, 0}))), 1);
  const Name centered = Centered("x");
  const Name variance = Add(Number(1e-5), Mean(Mul(centered, centered), {2}));
  EXPECT_EQ(CountSteps(Mul(Op("Rsqrt", {variance}), centered)), 1);
}

TEST_P(Patterns, ReductionsAlongOtherAxesTakeStepsOfTheirOwn) {
  EXPECT_GT(CountSteps(Div(Centered("x"), Op("Sqrt", {Variance(Centered("x"), {1, 2})}))), 1);
}

TEST_P(Patterns, TheMeansOfColumnsMayBeLinedUpWithTheRows) {
  const Name centered = Op("Sub", {"w", Transpose(Mean("w", {0}), {1, 0})});
  EXPECT_LE(CountSteps(Div(centered, Op("Sqrt", {Variance(centered)}))), 2);
}

TEST_P(Patterns, AnyActivationJoinsItsProduct) {
  const size_t expected = 1;
  EXPECT_EQ(CountSteps(ErfGelu(Add("beta", Product("x", "w")))), expected);
  EXPECT_EQ(CountSteps(ErfGelu(Product("x", "w"), 1.4)), expected);
  const Name x = Product("x", "w");
  const Name inner = Add(x, Mul(Op("Pow", {x, Number(3)}), Number(0.044715)));
  const Name curve = Op("Tanh", {Mul(inner, Number(0.7978845608))});
  EXPECT_EQ(CountSteps(Mul(Mul(x, Number(0.5)), Add(curve, Number(1)))), expected);
}

TEST_P(Patterns, AttentionOfBert) {
  ExpectOneStep(Mixed(Softmax(Add(Scores(), "padding"))), "an Attention");
  ExpectOneStep(Mixed(Softmax(Scores())), "an Attention");
}

TEST_P(Patterns, AttentionOfGpt2) {
  const Name causal = Op("Where", {"sees", Scores(), Number(-1e4)});
  EXPECT_THAT(Found({Mixed(Softmax(Add("padding", causal)))}), ElementsAre("an Attention"));
  ExpectOneStep(Mixed(Softmax(Op("Where", {"sees", Scores(), Number(kLowest)}))), "an Attention");
  EXPECT_THAT(Found({Mixed(Softmax(Op("Where", {"sees", Number(kLowest), Scores()})))}),
              ElementsAre("an Attention"));
}

TEST_P(Patterns, AttentionOfPyTorch) {
  const auto root = [&] { return Op("Sqrt", {Number(0.3)}); };
  const Name keys = Transpose(Reshape(Heads("k"), {kBatch * kHeads, kLength, kDepth}), {0, 2, 1});
  const Name scores = Product(Mul(Heads("x"), root()),
                              Mul(Reshape(keys, {kBatch, kHeads, kDepth, kLength}), root()));
  const Name weights = Softmax(Add(
      scores, Op("Where", {"sees", Number(0), Number(-std::numeric_limits<double>::infinity())})));
  EXPECT_THAT(Found({Mixed(Op("Where", {Op("IsNaN", {weights}), Number(0), weights}))}),
              ElementsAre("an Attention"));
  EXPECT_THAT(steps, SizeIs(2));
}

TEST_P(Patterns, AttentionWithTheHeadsInTheBatch) {
  const auto flat = [&](const Name& x) { return Reshape(Heads(x), {-1, kLength, kDepth}); };
  const Name scores = Op("BatchMatMul", {flat("x"), flat("k")}, {{"trans_b", 1}});
  const Name masked = Add(Reshape(scores, {kBatch, kHeads, kLength, kLength}), "padding");
  ExpectOneStep(Product(Softmax(Reshape(masked, {-1, kLength, kLength})), flat("v")),
                "an Attention");
}

TEST_P(Patterns, AttentionInOtherFloats) {
  for (const char* dtype : {"float16", "bfloat16", "float64"}) {
    const Name scale = Cast(Number(0.3), dtype);
    const Name scores = Mul(Product(Cast(Heads("x"), dtype), Cast(Keys(), dtype)), scale);
    const Name weights = dtype[0] == 'b'
                             ? Cast(Softmax(Add(Cast(scores, "float32"), "padding")), dtype)
                             : Softmax(scores);
    EXPECT_THAT(Found({Product(weights, Cast(Heads("v"), dtype))}, dtype[5] == '6' ? 1e-14 : 0.02),
                ElementsAre("an Attention"));
  }
}

TEST_P(Patterns, TheUsualScaleIsNotRoundedToAHalf) {
  for (const char* name : {"x", "k", "v"})
    Feed(name, RandomTensor({kBatch, kLength, kFeatures}, DType::kFloat16, -4, 4));
  const Name root = Op("Cast", {Number(std::pow(kDepth, -0.25))}, {{"to", "float16"}});
  const Name weights = Softmax(Product(Mul(Heads("x"), root), Mul(Keys(), root)));
  const Name written = Product(weights, Heads("v"));
  const Name direct = Op("Attention", {Heads("x"), Heads("k"), Heads("v")});
  Runner(Written({written, direct}), options()).Run(workspace);
  EXPECT_TRUE(Same(workspace.Fetch(written), workspace.Fetch(direct)));
}

TEST_P(Patterns, AttentionWithNumbersFromAnInitNet) {
  Feed("scale", Vector({0.3F}));
  Feed("hidden", Vector({-50}));
  const Name scores =
      Op("Where", {"sees", Div(Product(Mul(Heads("x"), "scale"), Keys()), "scale"), "hidden"});
  const Name y = Mixed(Softmax(scores));
  const Net net = Written({y});
  ExpectOneStep(y, "an Attention");

  // They may yet change.
  Runner runner(net, options());
  for (const float number : {-1.0F, 2.0F, 3.0F}) {
    Feed("hidden", Vector({number}));
    Runner(net, {.optimize = false}).Run(workspace);
    const Tensor expected = workspace.Fetch(y).Clone();
    runner.Run(workspace);
    EXPECT_TRUE(Same(workspace.Fetch(y), expected, {.absolute = 1e-5}));
    EXPECT_THAT(runner.Explain(workspace), HasSubstr("part of an Attention"));
  }
}

TEST_P(Patterns, AMaskThatTheNetBuildsIsNotStored) {
  // The second sequence is padded on the left, so its first queries see nothing.
  Feed("real", Generate({DType::kInt64, {kBatch, 1, 1, kLength}},
                        [](int64_t i) { return i < kLength || i > kLength + 2; }));
  const auto causal = [&] { return Op("LE", {Places({1, kLength}), Places({kLength, 1})}); };
  const auto window = [&] {
    const Name distance = Op("Sub", {Places({kLength, 1}), Places({kLength})});
    return Op("And", {causal(), Op("LT", {distance, Cast(Number(3), "int64")})});
  };
  const auto square = [&](const Name& x) { return Op("Expand", {x, Op("Shape", {"sees"})}); };
  const auto added = [&](const Name& sees) {
    return Op("Where", {sees, Number(0), Number(kLowest)});
  };
  const std::vector<std::function<Name()>> masks = {
      [&] { return added(causal()); },
      [&] { return added(Op("And", {window(), Cast("real", "bool")})); },
      [&] { return Op("Triu", {square(Number(kLowest))}, {{"k", 1}}); },
      [&] {
        return Mul(Op("Sub", {Number(1), Cast(square("real"), "float32")}), Number(kLowest));
      }};
  for (const auto& mask : masks) {
    EXPECT_THAT(Found({Mixed(Softmax(Add(Scores(), mask())))}), ElementsAre("an Attention"));
    EXPECT_THAT(explanation, testing::Not(HasSubstr("7,7]")));
  }
}

TEST_P(Patterns, GroupedHeadsAreNotCopied) {
  Feed("q", Random({kBatch, 2 * kHeads, kLength, kDepth}));
  Feed("twice", Tensor({DType::kBool, {2, 1, 1}}));
  const auto repeated = [&](const Name& x) {
    const Name apart = Op("ExpandDims", {Heads(x)}, {{"dims", Ints{2}}});
    return Reshape(Op("Expand", {apart, Op("Shape", {"twice"})}), {kBatch, -1, kLength, kDepth});
  };
  const Name scores = Product("q", Transpose(repeated("k"), {0, 1, 3, 2}));
  ExpectOneStep(Product(Softmax(Add(scores, "padding")), repeated("v")), "an Attention");
}

TEST_P(Patterns, ANearMissIsExplained) {
  Found({Mixed(Softmax(Op("Tanh", {Scores()})))});
  EXPECT_THAT(explanation, HasSubstr("it is no Attention, since its softmax is not of a product"));
  const Name weights = Softmax(Scores());
  Found({Mixed(weights), weights});
  EXPECT_THAT(explanation, HasSubstr("more reads its scores or weights"));
}

TEST_P(Patterns, NotAttention) {
  EXPECT_THAT(Found({Mixed(Op("Softmax", {Scores()}, {{"axis", 2}}))}), IsEmpty());
  EXPECT_THAT(Found({Mixed(Transpose(Softmax(Scores()), {0, 1, 3, 2}))}), IsEmpty());
  EXPECT_THAT(Found({Mixed(Softmax(Transpose(Scores(), {0, 1, 3, 2})))}), IsEmpty());
  EXPECT_THAT(Found({Mixed(Softmax(Op("Tanh", {Scores()})))}), IsEmpty());
  EXPECT_THAT(Found({Mixed(Softmax(Mul(Add(Scores(), "padding"), Number(0.5))))}), IsEmpty());
}

TEST_P(Patterns, AnIntermediateThatIsAskedForKeepsItsOperators) {
  const Name weights = Softmax(Scores());
  EXPECT_THAT(Found({Mixed(weights), weights}), IsEmpty());
  const Name queries = Mul(Heads("x"), Number(0.5));
  EXPECT_THAT(Found({Mixed(Softmax(Product(queries, Keys()))), queries}),
              ElementsAre("an Attention"));
}

TEST_P(Patterns, AWholeBlock) {
  const auto dense = [&](const Name& x) { return Add("beta", Product(x, "w")); };
  const auto norm = [&](const Name& x) { return Add(Mul(Standardized(x), "gamma"), "beta"); };
  const Name x = norm(Add(dense(Mixed(Softmax(Add(Scores(), "padding")))), "x"));
  EXPECT_THAT(Found({norm(Add(dense(ErfGelu(dense(x))), x))}), ElementsAre("an Attention"));
  EXPECT_THAT(steps, Contains("BatchMatMul+Add+Add").Times(2));
}

}  // namespace
}  // namespace doppio::test
