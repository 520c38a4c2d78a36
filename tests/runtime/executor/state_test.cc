// What one run leaves for the next.

#include <stdexcept>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class StateTest : public NetTest {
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

TEST_P(StateTest, IsAllOldAfterAFault) {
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

TEST_P(StateTest, IsAllOldOrAllNewAfterAStop) {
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

TEST_P(StateTest, APredictorsAnswerDoesNotDependOnItsHistory) {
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

// A cache of [2, length, 1] that grows, and a sum that does not.
class CarriedState : public NetTest {
 protected:
  static Net Stream() {
    return MakeNet({{"CheckTensor", {"x"}, {}, {{"names", Strings{"batch", "", ""}}}},
                    {"CheckTensor",
                     {"past.keys"},
                     {},
                     {{"dtype", "float32"},
                      {"shape", Ints{-1, -1, 1}},
                      {"names", Strings{"batch", "past", ""}}}},
                    {"Concat", {"past.keys", "x"}, {"present.keys"}, {{"axis", 1}}},
                    {"Add", {"past.count", "step"}, {"present.count"}},
                    {"Gather", {"present.keys", "row"}, {"picked"}},
                    {"SumElements", {"picked"}, {"y"}}},
                   {"y", "present.keys", "present.count"});
  }
  static NamedTensors Weights() {
    return {{"past.count", Vector({0})}, {"step", Vector({1})}, {"row", Int32s({1})}};
  }
  static Options Carrying(Strings state = {"present.*=past.*"}) {
    Options carrying = options();
    carrying.state = std::move(state);
    return carrying;
  }
  static Predictor Make(Strings state = {"present.*=past.*"}) {
    Workspace weights;
    weights.Feed(Weights());
    return {std::move(weights), Stream(), Carrying(std::move(state))};
  }
  static float Append(const Predictor& predictor, State& state, float value, int64_t count = 1) {
    const NamedTensors outputs = predictor.Run({{"x", Full({2, count, 1}, value)}}, state);
    EXPECT_EQ(outputs.size(), 1);
    return outputs.at("y").ToVector<float>()[0];
  }
};

TEST_P(CarriedState, GrowsInPlace) {
  const Predictor predictor = Make();
  State state = predictor.NewState();
  int moves = 0;
  float sum = 0;
  void* address = nullptr;
  for (int i = 1; i <= 60; ++i) {
    const int64_t count = i % 20 == 0 ? 900 : 1;
    ASSERT_EQ(Append(predictor, state, i, count), sum += static_cast<float>(i * count));
    moves += std::exchange(address, state.tensors().at("past.keys").raw_data()) !=
             state.tensors().at("past.keys").raw_data();
  }
  if (GetParam().optimize) {
    EXPECT_LE(moves, 6);
  }
  EXPECT_EQ(state.tensors().at("past.keys").device(), device());
  EXPECT_THAT(state.tensors().at("past.count").ToVector<float>(), ElementsAre(60));
}

TEST_P(CarriedState, ALongSeriesMayBeBrokenAndBegunAgain) {
  const Predictor predictor = Make();
  State state = predictor.NewState();
  for (const int length : {150, 9, 40}) {
    state.Reset();
    for (int i = 1; i <= length; ++i) {
      if (i == 30) {
        EXPECT_ERROR(predictor.Run({{"x", Full({3, 1, 1}, 7)}}, state), "Concat");
      }
      ASSERT_EQ(Append(predictor, state, i), i * (i + 1) / 2);
    }
  }
}

TEST_P(CarriedState, CopiesGoOnApartAndAFaultChangesNothing) {
  const Predictor predictor = Make();
  State state = predictor.NewState();
  for (int i = 0; i < 4; ++i) Append(predictor, state, 1);
  State copy = state;
  const NamedTensors held = state.tensors();
  for (int i = 1; i <= 4; ++i) {
    EXPECT_ERROR(predictor.Run({{"x", Full({2, 1, 1}, 7)}, {"row", Int32s({2})}}, state), "Gather");
    EXPECT_EQ(Append(predictor, state, 10), 4 + 10 * i);
    EXPECT_EQ(Append(predictor, copy, 100), 4 + 100 * i);
  }
  EXPECT_THAT(held.at("past.count").ToVector<float>(), ElementsAre(4));
  EXPECT_THAT(copy.tensors().at("past.count").ToVector<float>(), ElementsAre(8));
  const NamedTensors rewound = {{"x", Full({2, 1, 1}, 2)}, {"past.keys", held.at("past.keys")}};
  EXPECT_THAT(predictor.Run(rewound, state).at("y").ToVector<float>(), ElementsAre(6));
  state.Reset();
  EXPECT_EQ(Append(predictor, state, 3), 3);
}

TEST_P(CarriedState, ARunnerHoldsItsOwn) {
  Runner runner(Stream(), Carrying());
  workspace.Feed(Weights());
  workspace.Feed("x", Full({2, 1, 1}, 2));
  runner.Prepare(workspace);
  for (int i = 0; i < 5; ++i) runner.Run(workspace);
  EXPECT_THAT(Values("present.count"), ElementsAre(5));
  EXPECT_EQ(Values("present.keys"), Floats(10, 2));
}

TEST_P(CarriedState, RefusesWhatItCannotCarry) {
  EXPECT_ERROR(Make({"present.*"}), "OUTPUT=INPUT");
  EXPECT_ERROR(Make({"present.*=passed.*"}), "no input \"passed.count\"");
  EXPECT_ERROR(Make({"gift.*=past.*"}), "no output");
  EXPECT_ERROR(Make({"y=step", "picked=step"}), "twice");
  EXPECT_ERROR(Make().Run({}), "needs a State");
  EXPECT_ERROR(Make({}).NewState(), "carries nothing");
  State state = Make().NewState();
  EXPECT_ERROR(Make().Run({}, state), "another Predictor");
  const Predictor bare(Net(), Stream(), Carrying());
  state = bare.NewState();
  EXPECT_ERROR(Append(bare, state, 1), "\"past.count\" has no first value");
}

DOPPIO_TEST_ON(Devices(), StateTest);
DOPPIO_TEST_ON(Devices(), CarriedState);

}  // namespace
}  // namespace doppio::test
