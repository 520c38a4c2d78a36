#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Views = OperatorTest;
DOPPIO_TEST_ON(Devices(), Views);

TEST_P(Views, TransposesEveryDType) {
  for (const DType dtype : kPlainTypes.members()) {
    const Tensor x = Sample({dtype, {3, 5, 67}});
    const Reals values = Values(x);
    const Tensor expected =
        Generate({dtype, {67, 3, 5}}, [&](int64_t i) { return values[i % 15 * 67 + i / 15]; });
    EXPECT_TRUE(Same(Apply("Transpose", {x}, {{"axes", Ints{-1, 0, 1}}}), expected)) << dtype;
  }
}

TEST_P(Views, TransposeReversesByDefault) {
  const Tensor x = Make({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor expected = Make({3, 2}, {1, 4, 2, 5, 3, 6});
  EXPECT_TRUE(Same(Apply("Transpose", {Scattered(x, device())}), expected));
  EXPECT_TRUE(Same(ApplyInPlace("Transpose", {x}, 0), expected));
  EXPECT_EQ(Apply("Transpose", {Make({0, 1, 2}, {})}).shape(), (Shape{2, 1, 0}));
  EXPECT_EQ(Values(Apply("Transpose", {Make(Shape{}, {7})})), Reals{7});
}

TEST_P(Views, SplitsEvenlyBySizesOrIntoSlices) {
  const Tensor x = Make({2, 4}, {1, 2, 3, 4, 5, 6, 7, 8});
  const auto check = [](const Tensors& inputs, const Arguments& arguments, const Tensors& parts) {
    const Tensors actual = RunAll("Split", inputs, parts.size(), arguments);
    for (size_t i = 0; i < parts.size(); ++i) EXPECT_TRUE(Same(actual[i], parts[i])) << i;
  };
  check({x}, {}, {Make({2, 2}, {1, 2, 5, 6}), Make({2, 2}, {3, 4, 7, 8})});
  const Tensors uneven = {Make({2, 1}, {1, 5}), Make({2, 3}, {2, 3, 4, 6, 7, 8}), Make({2, 0}, {})};
  check({Scattered(x, device())}, {{"axis", -1}, {"split", Ints{1, 3, 0}}}, uneven);
  check({x, Make({kInt32, {3}}, {1, 3, 0})}, {}, uneven);
  check({x}, {{"axis", 0}, {"add_axis", true}}, {Make({4}, {1, 2, 3, 4}), Make({4}, {5, 6, 7, 8})});
  check({Make({1, 1, 1, 2}, {1, 2})}, {{"order", "NHWC"}},
        {Make({1, 1, 1, 1}, {1}), Make({1, 1, 1, 1}, {2})});
}

TEST_P(Views, ScalesFollowTheirSlices) {
  const Tensor q = Make({kQInt8, {2, 3}, {{1, 2, 3}, {4, 5, 6}, 1}}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(Same(Apply("Transpose", {q}),
                   Make({kQInt8, {3, 2}, {{1, 2, 3}, {4, 5, 6}, 0}}, {1, 4, 2, 5, 3, 6})));
  EXPECT_TRUE(Same(RunAll("Split", {q}, 2, {{"split", Ints{1, 2}}})[1],
                   Make({kQInt8, {2, 2}, {{2, 3}, {5, 6}, 1}}, {2, 3, 5, 6})));
  EXPECT_TRUE(Same(RunAll("Split", {q}, 3, {{"add_axis", true}})[2],
                   Make({kQInt8, {2}, {{3}, {6}}}, {3, 6})));
  EXPECT_TRUE(Same(RunAll("Split", {q}, 2, {{"axis", 0}, {"add_axis", true}})[1],
                   Make({kQInt8, {3}, {{1, 2, 3}, {4, 5, 6}, 0}}, {4, 5, 6})));
}

TEST_P(Views, AnAliasKeepsItsValueWhenTheOriginalIsWritten) {
  Net net;
  net.Add("Alias", {"X"}, {"Y"});
  net.Add("Negative", {"X"}, {"X"});
  Workspace workspace;
  workspace.Feed("X", Make({2}, {1, 2}).To(device()));
  Runner(net, options()).Run(workspace);
  EXPECT_EQ(Values(workspace.Fetch("X")), (Reals{-1, -2}));
  EXPECT_EQ(Values(workspace.Fetch("Y")), (Reals{1, 2}));
}

}  // namespace
}  // namespace doppio::test
