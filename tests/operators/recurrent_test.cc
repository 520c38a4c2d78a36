#include <algorithm>
#include <cmath>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

struct RecurrentCase {
  std::string type;
  int64_t gates;
  Arguments arguments{};
};

// The equations of ONNX's RNN, GRU and LSTM for one row, with the default activations.
class PlainCell {
 public:
  PlainCell(const RecurrentCase& layer, const Tensors& in, int64_t direction)
      : layer_(layer), hidden_(in[2].shape()[2]) {
    for (const int i : {1, 2, 3, 7}) {
      const Reals all = i < std::ssize(in) ? Values(in[i]) : Reals();
      weights_[i] = {all.begin() + direction * all.size() / 2,
                     all.begin() + (direction + 1) * all.size() / 2};
    }
  }

  void Step(const Reals& x, Reals& h, Reals& c) const {
    const Reals old = h;
    Reals reset = old;
    for (int64_t j = 0; j < hidden_ && layer_.gates == 3; ++j)
      reset[j] *= Sigmoid(Input(1, j, x) + Recurrent(1, j, old));
    for (int64_t j = 0; j < hidden_; ++j) {
      const auto sum = [&](int gate) { return Input(gate, j, x) + Recurrent(gate, j, old); };
      const auto peek = [&](int gate) {
        return Sigmoid(sum(gate) + weights_[7][gate * hidden_ + j] * c[j]);
      };
      if (layer_.gates == 1) {
        h[j] = std::tanh(Clipped(sum(0)));
      } else if (layer_.gates == 3) {
        const Real past = layer_.arguments.contains("linear_before_reset")
                              ? Sigmoid(sum(1)) * Recurrent(2, j, old)
                              : Recurrent(2, j, reset);
        h[j] = std::lerp(std::tanh(Clipped(Input(2, j, x) + past)), old[j], Sigmoid(sum(0)));
      } else {
        const Real forget = layer_.arguments.contains("input_forget") ? 1 - peek(0) : peek(2);
        c[j] = forget * c[j] + peek(0) * std::tanh(Clipped(sum(3)));
        h[j] = peek(1) * std::tanh(c[j]);
      }
    }
  }

 private:
  Real Clipped(Real x) const {
    return layer_.arguments.contains("clip") ? std::clamp(x, -0.5L, 0.5L) : x;
  }
  Real Sigmoid(Real x) const { return 1 / (1 + std::exp(-Clipped(x))); }
  Real Dot(int matrix, int64_t row, const Reals& v, int64_t bias) const {
    Real sum = weights_[3][bias + row];
    for (size_t k = 0; k < v.size(); ++k) sum += weights_[matrix][row * v.size() + k] * v[k];
    return sum;
  }
  Real Input(int gate, int64_t j, const Reals& x) const { return Dot(1, gate * hidden_ + j, x, 0); }
  Real Recurrent(int gate, int64_t j, const Reals& h) const {
    return Dot(2, gate * hidden_ + j, h, layer_.gates * hidden_);
  }

  const RecurrentCase& layer_;
  int64_t hidden_;
  std::array<Reals, 8> weights_;
};

Tensors PlainRecurrence(const RecurrentCase& layer, const Tensors& in) {
  const int64_t steps = in[0].shape()[0];
  const int64_t batch = in[0].shape()[1];
  const int64_t inputs = in[0].shape()[2];
  const int64_t hidden = in[2].shape()[2];
  const Reals x = Values(in[0]);
  const Reals cells = Values(in[layer.gates == 4 ? 6 : 5]);
  Reals last = Values(in[5]);
  Reals y(steps * 2 * batch * hidden);
  for (int64_t row = 0; row < 2 * batch; ++row) {
    const PlainCell cell(layer, in, row / batch);
    Reals h(&last[row * hidden], &last[row * hidden] + hidden);
    Reals c(&cells[row * hidden], &cells[row * hidden] + hidden);
    const auto length = static_cast<int64_t>(Values(in[4])[row % batch]);
    for (int64_t turn = 0; turn < length; ++turn) {
      const int64_t t = row < batch ? turn : length - 1 - turn;
      const Real* first = &x[(t * batch + row % batch) * inputs];
      cell.Step({first, first + inputs}, h, c);
      std::ranges::copy(h, &y[(t * 2 * batch + row) * hidden]);
    }
    std::ranges::copy(h, &last[row * hidden]);
  }
  return {Make({in[0].dtype(), {steps, 2, batch, hidden}}, y), Make(in[5].spec(), last)};
}

class RecurrentTest : public OperatorTest {};

TEST_P(RecurrentTest, MatchesTheEquations) {
  for (RecurrentCase layer : {RecurrentCase{"RNNLayer", 1},
                              {"GRULayer", 3},
                              {"GRULayer", 3, {{"linear_before_reset", 1}, {"clip", 0.5F}}},
                              {"LSTMLayer", 4},
                              {"LSTMLayer", 4, {{"input_forget", 1}, {"clip", 0.5F}}}}) {
    layer.arguments["direction"] = "bidirectional";
    for (const auto& [batch, hidden, dtype] :
         {std::tuple<int64_t, int64_t, DType>{1, 150, kFloat32},
          {7, 19, kFloat32},
          {5, 1, kFloat64},
          {2, 33, kFloat64}}) {
      const int64_t steps = 4 + batch % 2;
      const auto noise = [dtype = dtype](const Shape& shape) {
        return RandomTensor(shape, dtype, -0.3, 0.3);
      };
      Tensors in = {noise({steps, batch, 3}),
                    noise({2, layer.gates * hidden, 3}),
                    noise({2, layer.gates * hidden, hidden}),
                    noise({2, 2 * layer.gates * hidden}),
                    Generate({kInt32, {batch}}, [&](int64_t i) { return steps - i % (steps + 1); }),
                    noise({2, batch, hidden})};
      if (layer.gates == 4)
        in.insert(in.end(), {noise({2, batch, hidden}), noise({2, 3 * hidden})});
      const Tensors expected = PlainRecurrence(layer, in);
      const Tensors actual = RunAll(layer.type, in, 2, layer.arguments);
      for (int i = 0; i < 2; ++i) {
        EXPECT_TRUE(Same(actual[i], expected[i], {.absolute = dtype == kFloat32 ? 1e-5 : 1e-13}))
            << layer.type << " of " << in[5].spec();
      }
    }
  }
}

TEST_P(RecurrentTest, TakesAnyNumberOfSteps) {
  const Tensor one = Make({1, 1, 1}, {1});
  const Tensor x = Make({50'000, 1, 1}, Reals(50'000, 1));
  EXPECT_EQ(Values(RunAll("RNNLayer", {x, one, one}, 2, {{"activations", Strings{"Relu"}}})[1]),
            Reals{50'000});
}

DOPPIO_TEST_ON(DevicesAndInstructionSets(), RecurrentTest);

}  // namespace
}  // namespace doppio::test
