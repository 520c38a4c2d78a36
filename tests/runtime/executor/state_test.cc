// What one run leaves for the next.

#include <stdexcept>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class State : public NetTest {
 protected:
  // Between two updates lie a check and a step that is no loop.
  static std::vector<Operator> TwoUpdates() {
    return {{"Add", {"a", "one"}, {"a"}},
            {"MatMul", {"a", "a"}, {"square"}},
            {"Gather", {"square", "index"}, {"row"}},
            {"Add", {"b", "row"}, {"b"}}};
  }

  void SetUp() override {
    NetTest::SetUp();
    workspace.Feed({{"a", Full({2, 2}, 0)}, {"b", Full({1, 2}, 0)}, {"one", Vector({1})}});
    workspace.Feed("index", Int32s({0}));
  }
};

TEST_P(State, IsAllOldAfterAFault) {
  Runner runner = Load(TwoUpdates(), {"a", "b"});
  // The third run is replayed from a recording.
  for (int run = 1; run <= 4; ++run) {
    workspace.Feed("index", Int32s({0}));
    runner.Run(workspace);
    const Floats b = Values("b");
    workspace.Feed("index", Int32s({2}));
    EXPECT_ERROR(runner.Run(workspace), "Gather");
    EXPECT_THAT(Values("a"), Each(run));
    EXPECT_EQ(Values("b"), b);
  }
}

TEST_P(State, IsAllOldOrAllNewAfterAStop) {
  for (int stop = 0; stop < 6; ++stop) {
    SetUp();
    Options stopping = options();
    stopping.poll = [polls = 0, stop]() mutable {
      if (polls++ == stop) throw std::out_of_range("stop");
    };
    bool is_new = true;
    try {
      Runner(MakeNet(TwoUpdates(), {"a", "b"}), stopping).Run(workspace);
    } catch (const std::out_of_range&) {
      is_new = false;
    }
    EXPECT_THAT(Values("a"), Each(is_new ? 1 : 0));
    EXPECT_THAT(Values("b"), Each(is_new ? 2 : 0));
  }
}

TEST_P(State, APredictorsAnswerDoesNotDependOnItsHistory) {
  Net net = MakeNet({{"MatMul", {"x", "w"}, {"product"}},
                     {"Shape", {"x"}, {"rows"}, {{"axes", Ints{0}}}},
                     {"StridedSlice", {"places", "zero", "rows"}, {"first"}},
                     {"Mul", {"product", "scale"}, {"scaled"}},
                     {"Add", {"scaled", "first"}, {"y"}}},
                    {"y"});
  Workspace weights;
  weights.Feed({{"w", Full({2, 1}, 1)},
                {"scale", Vector({2})},
                {"zero", Int32s({0})},
                {"places", Tensor::From<float>({3, 1}, {10, 20, 30})}});
  const Predictor predictor(std::move(weights), net, options());
  const auto y = [&](int64_t rows, NamedTensors inputs = {}) {
    inputs["x"] = Full({rows, 2}, 1);
    return predictor.Run(inputs).at("y").ToVector<float>();
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(y(1), ElementsAre(14));
    EXPECT_THAT(y(3), ElementsAre(14, 24, 34));
    EXPECT_THAT(y(1, {{"scale", Vector({3})}}), ElementsAre(16));
    EXPECT_THAT(y(1, {{"w", Full({2, 1}, 5)}}), ElementsAre(30));
  }
}

DOPPIO_TEST_ON(Devices(), State);

}  // namespace
}  // namespace doppio::test
