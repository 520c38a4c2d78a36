// Attention against its formula, in long double.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Tensor Waves(const TensorSpec& spec, double phase) {
  return Generate(spec,
                  [=](int64_t i) { return 2 * std::sin(static_cast<double>(i * i) + phase); });
}

Tensor Sees(const Shape& shape) {
  return Generate({kBool, shape}, [](int64_t i) { return i * i % 7 != 2; });
}

Shape Matrices(Shape heads, int64_t rows, int64_t columns) {
  heads.insert(heads.end(), {rows, columns});
  return heads;
}

Reals Stretched(const Tensor& tensor, const Shape& shape) {
  const Tensor like = Generate({kBool, shape}, [](int64_t) { return 0; });
  return Values(Map(tensor.dtype(), {tensor, like}, [](const Reals& x) { return x[0]; }));
}

struct AttentionCase {
  Shape heads{};
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t depth = 1;
  int64_t width = depth;
  Tensors masks{};
  Arguments arguments{};
  DType dtype = kFloat32;
  Shape key_heads = heads;

  Tensors Inputs() const {
    Tensors inputs = {Waves({dtype, Matrices(heads, queries, depth)}, 0),
                      Waves({dtype, Matrices(key_heads, keys, depth)}, 1),
                      Waves({dtype, Matrices(key_heads, keys, width)}, 2)};
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    return inputs;
  }

  Real Argument(const std::string& name, Real fallback) const {
    return arguments.contains(name) ? arguments.at(name).as<float>() : fallback;
  }

  Reals Scores(const Tensors& inputs) const {
    const Reals q = Values(inputs[0]);
    const Reals k = Stretched(inputs[1], Matrices(heads, keys, depth));
    const Real scale = Argument("scale", 1 / std::sqrt(static_cast<Real>(depth)));
    Reals scores(NumElements(heads) * queries * keys);
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      const auto query = q.begin() + i / keys * depth;
      const auto key = k.begin() + (i / keys / queries * keys + i % keys) * depth;
      scores[i] = scale * std::inner_product(query, query + depth, key, 0.0L);
    }
    for (const Tensor& mask : masks) {
      const Reals terms = Stretched(mask, Matrices(heads, queries, keys));
      for (size_t i = 0; i < scores.size(); ++i) {
        if (mask.dtype() != kBool) scores[i] += terms[i];
        if (mask.dtype() == kBool && terms[i] == 0) scores[i] = Argument("masked_score", -kInf);
      }
    }
    for (int64_t i = 0; arguments.contains("band") && i < std::ssize(scores); ++i) {
      const Ints& band = arguments.at("band").as<Ints>();
      const int64_t place = i % keys - (i / keys % queries + keys - queries);
      if (place < band[0] || place > band[1]) scores[i] = Argument("masked_score", -kInf);
    }
    for (int64_t i = 0; arguments.contains("causal") && i < std::ssize(scores); ++i) {
      if (i % keys > i / keys % queries + keys - queries) scores[i] = -kInf;
    }
    return scores;
  }

  Tensor Expected(const Tensors& inputs) const {
    Reals weights = Scores(inputs);
    for (auto at = weights.begin(); at != weights.end(); at += keys) {
      const std::span row(at, keys);
      const Real highest = std::ranges::max(row);
      for (Real& weight : row) weight = std::exp(weight - highest);
      const Real sum = std::reduce(row.begin(), row.end());
      const bool is_zero = std::isnan(sum) && arguments.contains("nan_to_zero");
      for (Real& weight : row) weight = is_zero ? 0 : weight / sum;
    }
    const Reals v = Stretched(inputs[2], Matrices(heads, keys, width));
    return Generate({dtype, Matrices(heads, queries, width)}, [&](int64_t i) {
      Real sum = 0;
      for (int64_t key = 0; key < keys; ++key) {
        sum += weights[i / width * keys + key] *
               v[(i / width / queries * keys + key) * width + i % width];
      }
      return sum;
    });
  }
};

class Attention : public OperatorTest {
 protected:
  static void Check(const AttentionCase& c) { Check(c, c.Inputs()); }

  // The values are up to 2.
  static void Check(const AttentionCase& c, const Tensors& inputs) {
    const Real ulps = kHalfTypes.contains(c.dtype) ? 2 : 64;
    EXPECT_TRUE(Same(Apply("Attention", inputs, c.arguments), c.Expected(inputs),
                     {.absolute = static_cast<double>(ulps * Ulp(c.dtype, 1))}))
        << inputs[0].spec() << ' ' << inputs[2].spec() << " with " << c.masks.size() << " masks";
  }
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Attention);

// On either side of each size at which a kernel starts another block, tile or strip.
TEST_P(Attention, OfAnySize) {
  for (const AttentionCase& c : std::vector<AttentionCase>{{},
                                                           {{2, 3}, 1, 70, 32},
                                                           {{3}, 49, 17, 5, 19},
                                                           {{}, 130, 97, 64},
                                                           {{1, 2}, 20, 67, 128},
                                                           {{2}, 33, 40, 36, 60},
                                                           {{}, 7, 9, 130},
                                                           {{}, 7, 530, 8},
                                                           {{2, 1, 2, 2}, 3, 4, 5},
                                                           {{0}, 3, 4, 5},
                                                           {{2}, 3, 0, 5}}) {
    Check(c);
  }
}

TEST_P(Attention, OfManyHeads) {
  const AttentionCase c = {{}, 64, 200, 4, 4, {Sees({200})}};
  Tensors inputs = c.Inputs();
  const Tensor expected = c.Expected(inputs);
  const auto for_each_head = [](const Tensor& x) {
    return x.View({kFloat32, {384, 64, 4}}, {0, 4, 1}).Clone();
  };
  inputs[0] = for_each_head(inputs[0]);
  EXPECT_TRUE(Same(Apply("Attention", inputs), for_each_head(expected), {.absolute = 1e-5}));
}

TEST_P(Attention, OfAnyFloat) {
  for (const DType dtype : kFloatTypes.members()) {
    for (const int64_t depth : {24, 63})
      Check({{2}, 21, 70, depth, depth, {Waves({dtype, {70}}, 3), Sees({21, 70})}, {}, dtype});
  }
}

TEST_P(Attention, OfWideHeads) {
  for (const DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    for (const int64_t queries : {2, 19}) {
      for (const auto& [depth, width] : {std::pair{96, 80}, {256, 256}, {264, 8}, {16, 300}})
        Check({{}, queries, 67, depth, width, {Waves({kFloat32, {67}}, 3)}, {}, dtype});
    }
  }
}

TEST_P(Attention, OfAFewQueriesAndALongCache) {
  for (const DType dtype : {kFloat32, kFloat16}) {
    Check({{2, 3}, 1, 1300, 16, 16, {Sees({2, 1, 1, 1300})}, {{"causal", true}}, dtype, {2, 1}});
    Check({{9}, 7, 1100, 8, 8, {}, {{"causal", true}}, dtype});
    Check({{}, 1, 1300, 7, 9, {}, {{"band", Ints{-600, 0}}}, dtype});
  }
}

TEST_P(Attention, SeesOnlyItsBand) {
  for (const DType dtype : {kFloat32, kFloat16, kFloat64}) {
    for (const Ints& band : {Ints{-20, 0}, {-70, 9}, {INT64_MIN, 3}, {5, INT64_MAX}, {1, 0}})
      Check({{}, 150, 230, 8, 8, {}, {{"band", band}}, dtype});
  }
}

// As after padding on the left, where all that a query may see is masked.
TEST_P(Attention, GivesKeysOutsideTheBandTheMaskedScore) {
  const Tensor padding = Generate({kBool, {200}}, [](int64_t i) { return i >= 70; });
  for (const float score : {-6e4F, -2.0F}) {
    for (const int64_t queries : {3, 200})
      Check({{}, queries, 200, 8, 8, {padding}, {{"band", Ints{-40, 0}}, {"masked_score", score}}});
  }
}

// A GPU tries cuDNN on these. The CPU's float32, which the other tests hold, is their reference.
TEST_P(Attention, OfLargeHalves) {
  if (device().is_cpu() || !options().optimize) GTEST_SKIP();
  const Tensor padding =
      Generate({kFloat16, {2, 1, 1, 1, 1024}}, [](int64_t i) { return i > 900 ? -kInf : i % 3; });
  for (const AttentionCase& c : std::vector<AttentionCase>{
           {{2, 8}, 1031, 1031, 64, 64, {}, {{"causal", true}}, kFloat16},
           {{2, 2, 4}, 700, 1500, 128, 128, {}, {{"band", Ints{-300, 0}}}, kBFloat16, {2, 2, 1}},
           {{2, 4, 2}, 1024, 1024, 64, 64, {padding}, {{"nan_to_zero", true}}, kFloat16}}) {
    const Tensors inputs = c.Inputs();
    EXPECT_TRUE(Same(Apply("Attention", inputs, c.arguments),
                     RunOperator({.type = "Attention", .arguments = c.arguments}, inputs, 1)[0],
                     {.absolute = static_cast<double>(2 * Ulp(c.dtype, 1))}));
  }
}

TEST_P(Attention, NeverHoldsAllItsScores) {
  for (const DType dtype : kFloatTypes.members()) {
    Workspace workspace;
    workspace.Feed("x", Tensor({dtype, {2, 8192, 8}}));
    const std::string text =
        Runner({.operators = {{"Attention", {"x", "x", "x"}, {"y"}}}}, options())
            .Explain(workspace);
    const size_t arena = text.find(": ", text.rfind("arena on"));
    EXPECT_LT(std::stoll(text.substr(arena + 2)), 2 * 8192 * 8192 / 2) << dtype;
  }
}

TEST_P(Attention, AppliesMasksInOrder) {
  const Tensor bias = Waves({kFloat32, {2, 50, 70}}, 3);
  const Tensor padding = Generate({kFloat32, {2, 1, 1, 70}},
                                  [](int64_t i) { return i % 70 < i / 70 * 66 ? -kInf : 0; });
  for (const Tensors& masks : std::vector<Tensors>{{bias},
                                                   {padding},
                                                   {Sees({2, 1, 50, 70})},
                                                   {Sees({50, 1}), Make(Shape{}, {1})},
                                                   {Sees({70}), bias},
                                                   {bias, Sees({70}), padding}}) {
    Check({{2, 2}, 50, 70, 4, 4, masks, {{"masked_score", 0.5F}, {"scale", -0.25F}}});
  }
}

TEST_P(Attention, HidesLaterKeys) {
  Check({{2}, 125, 125, 16, 16, {}, {{"causal", true}}});
  Check({{2}, 5, 67, 16, 16, {Sees({67})}, {{"causal", true}}});
  Check({{}, 150, 20, 16, 16, {}, {{"causal", true}}});
  Check({{}, 150, 20, 16, 16, {}, {{"causal", true}, {"nan_to_zero", true}}});
}

TEST_P(Attention, SharesKeysAmongHeads) {
  Check({.heads = {2, 2, 3}, .queries = 9, .keys = 11, .depth = 16, .key_heads = {2, 2, 1}});
}

TEST_P(Attention, ReadsViews) {
  const AttentionCase c = {{2, 3}, 19, 35,
                           20,     18, {Waves({kFloat32, {19, 35}}, 3), Sees({3, 1, 35})}};
  Tensors inputs = c.Inputs();
  for (Tensor& input : inputs) input = Scattered(input, device());
  EXPECT_TRUE(Same(Apply("Attention", inputs), c.Expected(c.Inputs()), {.absolute = 1e-5}));
}

TEST_P(Attention, KeepsANaNKeyToTheQueriesThatSeeIt) {
  for (const Arguments& arguments : {Arguments{}, Arguments{{"nan_to_zero", true}}}) {
    const AttentionCase c = {{}, 9, 71, 4, 4, {Sees({9, 71})}, arguments};
    Tensors inputs = c.Inputs();
    Reals keys = Values(inputs[1]);
    keys[13] = kNaN;
    inputs[1] = Make(inputs[1].spec(), keys);
    Check(c, inputs);
  }
}

TEST_P(Attention, UsesTensorCoresOnlyIfAllowed) {
  const AttentionCase c = {{2}, 70, 70, 64};
  Options lowered = options();
  lowered.precision = Precision::kTf32;
  EXPECT_TRUE(Same(RunOperator({.type = "Attention"}, c.Inputs(), 1, lowered)[0],
                   c.Expected(c.Inputs()), {.absolute = device().is_cpu() ? 1e-5 : 1e-2}));
}

TEST_P(Attention, NamesWhatDoesNotFit) {
  const Tensor x = Waves({kFloat32, {2, 3, 4}}, 0);
  const Tensor flipped = Reshaped(x, {2, 4, 3});
  const std::vector<std::pair<Tensors, std::string>> cases = {
      {{x, flipped, x}, "not transposed"},
      {{x, x, flipped}, "3 keys and 4 values"},
      {{x, x, Make({4}, {1, 2, 3, 4})}, "two dimensions"},
      {{x, x, Waves({kFloat64, {2, 3, 4}}, 0)}, "one dtype"},
      {{x, x, x, Sees({2, 3})}, "does not broadcast to the scores"},
      {{x, x, x, Waves({kFloat64, {3}}, 0)}, "a mask is bool or float32"}};
  for (const auto& refused : cases) {
    EXPECT_THAT([&] { Apply("Attention", refused.first); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(refused.second)));
  }
}

}  // namespace
}  // namespace doppio::test
