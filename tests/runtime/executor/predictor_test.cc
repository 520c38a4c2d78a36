#include "doppio/runtime/predictor.h"

#include <gmock/gmock.h>

#include <future>
#include <numeric>
#include <vector>

#include "doppio/tests/support/devices.h"

namespace doppio {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Values = std::vector<int32_t>;

Tensor Rows(const Values& values) { return Tensor::From({std::ssize(values) / 2, 2}, values); }
Tensor BorrowRows(const Values& values) {
  return Tensor::Borrow(values.data(), {DType::kInt32, {std::ssize(values) / 2, 2}});
}
Values Y(const NamedTensors& outputs) { return outputs.at("y").ToVector<int32_t>(); }

class PredictorTest : public test::TargetTest {
 protected:
  // y = (x + w) / d and total = sum(y). The net overwrites both x and w.
  static Predictor Make() {
    Net init;
    init.Add("GivenTensorIntFill", {}, {"w"}, {{"shape", Ints{2}}, {"values", Ints{5, 10}}});
    init.Add("GivenTensorIntFill", {}, {"d"}, {{"shape", Ints{1}}, {"values", Ints{1}}});
    Net net = {.external_outputs = {"y", "total"}};
    net.Add("Add", {"w", "w"}, {"w"});
    net.Add("Add", {"x", "w"}, {"x"});
    net.Add("Div", {"x", "d"}, {"y"});
    net.Add("SumReduceLike", {"y", "d"}, {"total"});
    Options one_thread = options();
    one_thread.threads = 1;
    return {init, net, one_thread};
  }

  static Values Expected(Values x) {
    for (size_t i = 0; i < x.size(); ++i) x[i] += i % 2 == 0 ? 10 : 20;
    return x;
  }
};

TEST_P(PredictorTest, ShapesChangeAndWeightsDoNot) {
  const Predictor predictor = Make();
  for (const int rows : {1, 3, 0, 3, 1000, 1, 1, 1}) {
    Values x(2 * rows);
    std::iota(x.begin(), x.end(), rows);
    const Values y = Expected(x);
    const NamedTensors outputs = predictor.Run({{"x", Rows(x)}});
    EXPECT_EQ(Y(outputs), y);
    EXPECT_EQ(outputs.at("y").device(), device());
    EXPECT_THAT(outputs.at("total").ToVector<int32_t>(),
                ElementsAre(std::reduce(y.begin(), y.end())));
  }
}

TEST_P(PredictorTest, LaterCallsLeaveOutputsAlone) {
  const Predictor predictor = Make();
  std::vector<NamedTensors> kept(5);
  for (int i = 0; i < 5; ++i) kept[i] = predictor.Run({{"x", Rows({i, i})}});
  for (int i = 0; i < 5; ++i) EXPECT_EQ(Y(kept[i]), Expected({i, i}));
}

TEST_P(PredictorTest, InputHidesAWeightForOneCall) {
  const Predictor predictor = Make();
  const Tensor w = Tensor::From<int32_t>({2}, {1, 2});
  EXPECT_THAT(Y(predictor.Run({{"x", Rows({0, 0})}, {"w", w}})), ElementsAre(2, 4));
  EXPECT_THAT(w.ToVector<int32_t>(), ElementsAre(1, 2));
  EXPECT_THAT(Y(predictor.Run({{"x", Rows({0, 0})}})), ElementsAre(10, 20));
}

TEST_P(PredictorTest, ReadsAndWritesTheCallersMemory) {
  const Predictor predictor = Make();
  Values x(4);
  const Values y(4);
  const NamedTensors inputs = {{"x", BorrowRows(x)}};
  NamedTensors outputs = {{"y", BorrowRows(y)}};
  for (int i = 0; i < 4; ++i) {
    std::ranges::fill(x, i);
    predictor.Run(inputs, outputs);
    EXPECT_THAT(x, Each(i));
    EXPECT_EQ(y, Expected(x));
    EXPECT_THAT(outputs.at("total").ToVector<int32_t>(), ElementsAre(60 + 4 * i));
  }
}

TEST_P(PredictorTest, BorrowsAtAnyAddressOfItsDevice) {
  const Predictor predictor = Make();
  const TensorSpec spec = {DType::kInt32, {16, 2}};
  for (const int offset : {0, 1, 2, 4, 1, 0}) {
    const Tensor x = Rows(Values(40, offset)).To(device());
    const Tensor y = Rows(Values(40, -1)).To(device());
    NamedTensors outputs = {{"y", Tensor::Borrow(y.data<int32_t>() + offset, spec, device())}};
    predictor.Run({{"x", Tensor::Borrow(x.data<int32_t>() + offset, spec, device())}}, outputs);
    Values expected(40, -1);
    std::ranges::copy(Expected(Values(32, offset)), expected.begin() + offset);
    EXPECT_EQ(y.ToVector<int32_t>(), expected);
    EXPECT_THAT(x.ToVector<int32_t>(), Each(offset));
  }
}

TEST_P(PredictorTest, BorrowsStridedMemory) {
  const Values x = {1, 2, 3, 4};
  const Tensor transposed = Tensor::Borrow(x.data(), {DType::kInt32, {2, 2}}, kCpu, {1, 2});
  EXPECT_EQ(Y(Make().Run({{"x", transposed}})), Expected({1, 3, 2, 4}));
}

TEST_P(PredictorTest, OutputMayOverlapAnInput) {
  const Values memory = {1, 2, 3, 4, 0};
  const TensorSpec spec = {DType::kInt32, {2, 2}};
  NamedTensors outputs = {{"y", Tensor::Borrow(&memory[1], spec)}};
  Make().Run({{"x", Tensor::Borrow(memory.data(), spec)}}, outputs);
  EXPECT_THAT(memory, ElementsAre(1, 11, 22, 13, 24));
}

TEST_P(PredictorTest, WorksAfterEachError) {
  struct Failure {
    NamedTensors inputs;
    NamedTensors outputs;
    const char* cause;
  };
  const Tensor x = Rows({1, 2, 3, 4});
  std::vector<Failure> failures = {
      {{}, {}, "feed it"},
      {{{"x", Tensor()}}, {}, "not a defined tensor"},
      {{{"x", x}, {"totl", x}}, {}, "did you mean"},
      {{{"x", Tensor::From<int32_t>({3}, {1, 2, 3})}}, {}, "[3]"},
      {{{"x", x.Cast(DType::kFloat32)}}, {}, "Cast"},
      {{{"x", x}, {"d", Tensor::From<int32_t>({1}, {0})}}, {}, "by zero"},
      {{{"x", x}}, {{"w", x}}, "not one of the outputs"},
      {{{"x", x}}, {{"y", Rows({0, 0})}}, "int32[1,2]"},
      {{{"x", x}}, {{"y", x.Clone().View(x.spec(), {1, 2})}}, "not contiguous"}};
  const Predictor predictor = Make();
  for (Failure& failure : failures) {
    EXPECT_THAT([&] { predictor.Run(failure.inputs, failure.outputs); },
                ThrowsMessage<Error>(HasSubstr(failure.cause)));
    EXPECT_EQ(Y(predictor.Run({{"x", x}})), Expected({1, 2, 3, 4})) << failure.cause;
  }
}

// The callers meet new shapes at once, and one's errors must reach no other.
TEST_P(PredictorTest, ServesConcurrentCallers) {
  const Predictor predictor = Make();
  const auto call = [&](int caller) {
    for (int i = 0; i < 100; ++i) {
      const Values x(2 * (1 + (i + caller) % 7), 1000 * caller + i);
      NamedTensors inputs = {{"x", BorrowRows(x)}};
      if (i % 10 == caller) {
        inputs["d"] = Tensor::From<int32_t>({1}, {0});
        EXPECT_THROW(predictor.Run(inputs), Error);
      } else {
        EXPECT_EQ(Y(predictor.Run(inputs)), Expected(x));
      }
    }
  };
  std::vector<std::future<void>> callers(4);
  for (int i = 0; i < 4; ++i) callers[i] = std::async(std::launch::async, call, i);
  for (auto& caller : callers) caller.get();
}

DOPPIO_TEST_ON(test::Devices(), PredictorTest);

}  // namespace
}  // namespace doppio
