// Recurrent layers. The inputs' products are one for all steps; the steps are then written out,
// each a product with the same packed weights and one loop.

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

enum RecurrentInput : uint8_t { kX, kW, kR, kB, kLengths, kHidden, kCell, kPeepholes };

constexpr int64_t kMostSteps = 20'000;

using Activation = std::function<Expr(const Expr&)>;

// Each that has parameters takes the next of the alphas and betas.
std::vector<Activation> ParseActivations(const OpContext& op, const Strings& names) {
  const auto taker = [&](const char* name) {
    return [&list = op.arg<Floats>(name), next = size_t{0}](float fallback) mutable {
      return next < list.size() ? list[next++] : fallback;
    };
  };
  auto alpha = taker("activation_alpha");
  auto beta = taker("activation_beta");
  std::vector<Activation> functions;
  for (const std::string& given : names) {
    const std::string name = Lowercase(given);
    Activation& f = functions.emplace_back();
    if (name == "sigmoid") f = [](const Expr& x) { return 1 / (1 + Exp(-x)); };
    if (name == "tanh") f = [](const Expr& x) { return Tanh(x); };
    if (name == "relu") f = [](const Expr& x) { return Max(x, 0); };
    if (name == "leakyrelu")
      f = [a = alpha(0.01F)](const Expr& x) { return Where(x < 0, a * x, x); };
    if (name == "hardsigmoid")
      f = [a = alpha(0.2F), b = beta(0.5F)](const Expr& x) { return Clamp(a * x + b, 0, 1); };
    Require(f != nullptr, "the activation ", Quoted(given),
            " is not one of Sigmoid, Tanh, Relu, LeakyRelu and HardSigmoid");
  }
  return functions;
}

// One direction of a layer, in float32 or float64.
class Direction {
 public:
  Direction(Composer& op, int64_t index, int64_t count, int64_t gates,
            std::vector<Activation> functions)
      : op_(op), index_(index), count_(count), gates_(gates), functions_(std::move(functions)) {
    const Part x = CastPart(op, op.input_part(kX), dtype());
    x_ = op.arg<bool>("batch_first") ? op.Transpose(x, {1, 0, 2}) : x;
    hidden_ = op.input(kR).shape.back();
    Require(!op.has_arg("hidden_size") || op.arg<int64_t>("hidden_size") == hidden_,
            "`hidden_size` is not the last size of R");
  }

  Composer& op() const { return op_; }
  bool has(RecurrentInput input) const {
    return input < op_.num_inputs() && op_.input(input).size() > 0;
  }
  int64_t steps() const { return x_.shape()[0]; }

  // X times W and its bias, as [steps, batch, gates * hidden].
  Part InputProducts() const {
    return op_.Add("FC",
                   {x_, Weights(kW, {gates_ * hidden_, x_.shape()[2]}), Gates(Biases(), 0, gates_)},
                   {{"axis", 2}});
  }

  // Multiplies a state by some gates of R, and adds their bias.
  std::function<Part(const Part&)> Recurrence(int64_t first, int64_t count) const {
    const Part filter = op_.Derive([&] {
      const Part r = Weights(kR, {gates_ * hidden_, hidden_});
      return PrepareFilter(op_, op_.Slice(r, 0, first * hidden_, count * hidden_), 1);
    });
    return [&op = op_, filter, bias = Gates(Biases(), gates_ + first, count)](const Part& state) {
      return op.Add("_FC", {state, filter, bias});
    };
  }

  Part InitialState(RecurrentInput input) const {
    const Shape shape = {x_.shape()[1], hidden_};
    if (!has(input)) return Zeros(op_, {dtype(), shape});
    Part all = op_.input_part(input);
    if (op_.arg<bool>("batch_first") && all.rank() == 3) all = op_.Transpose(all, {1, 0, 2});
    return Own(all, shape);
  }

  Part Weights(RecurrentInput input, const Shape& shape) const {
    return op_.Derive([&] {
      return has(input) ? Own(op_.input_part(input), shape) : Zeros(op_, {dtype(), shape});
    });
  }
  Part Peepholes() const { return Weights(kPeepholes, {3 * hidden_}); }

  // Views of the last dimension.
  Part Gates(const Part& part, int64_t first, int64_t count = 1) const {
    return op_.Slice(part, part.rank() - 1, first * hidden_, count * hidden_);
  }
  Parts EachGate(const Parts& parts) const {
    Parts each;
    for (const Part& part : parts) {
      for (int64_t gate = 0; gate * hidden_ < part.shape().back(); ++gate)
        each.push_back(Gates(part, gate));
    }
    return each;
  }

  Expr Activate(int function, const Expr& x) const {
    if (!op_.has_arg("clip")) return Unclipped(function, x);
    return Unclipped(function, Clamp(x, -op_.arg<float>("clip"), op_.arg<float>("clip")));
  }
  Expr Unclipped(int function, const Expr& x) const {
    return functions_[index_ * (functions_.size() / count_) + function](x);
  }

 private:
  DType dtype() const { return Widened(op_.input(kX).dtype); }
  Part Biases() const { return Weights(kB, {2 * gates_ * hidden_}); }

  // This direction's slice of an input.
  Part Own(const Part& all, const Shape& shape) const {
    Shape wanted = shape;
    wanted.insert(wanted.begin(), count_);
    Require(all.spec == TensorSpec{op_.input(kX).dtype, wanted}, "an input is ", all.spec,
            ", where the layer needs ", op_.input(kX).dtype, wanted);
    return CastPart(op_, op_.Reshape(op_.Slice(all, 0, index_, 1), shape), dtype());
  }

  Composer& op_;
  int64_t index_;
  int64_t count_;
  int64_t gates_;
  std::vector<Activation> functions_;
  Part x_;
  int64_t hidden_;
};

// From one step's input products and the states to the next states. The first is the output.
using Recurrence = std::function<Parts(const Part& x, const Parts& states)>;

Recurrence PlainStep(const Direction& layer) {
  return [&, recur = layer.Recurrence(0, 1)](const Part& x, const Parts& states) {
    return layer.op().ComputeAll({x, recur(states[0])}, [&](const Exprs& in) {
      return Exprs{layer.Activate(0, in[0] + in[1])};
    });
  };
}

Recurrence GruStep(const Direction& layer) {
  const bool resets_last = layer.op().arg<bool>("linear_before_reset");
  return [&, resets_last, recur = layer.Recurrence(0, resets_last ? 3 : 2),
          recur_reset = resets_last ? nullptr : layer.Recurrence(2, 1)](const Part& x,
                                                                        const Parts& states) {
    Composer& op = layer.op();
    Parts parts = layer.EachGate({states[0], x, recur(states[0])});
    const auto reset = [&](const Exprs& in) { return layer.Activate(0, in[2] + in[5]); };
    if (!resets_last)
      parts.push_back(
          recur_reset(op.Compute(parts, [&](const Exprs& in) { return reset(in) * in[0]; })));
    return op.ComputeAll(parts, [&](const Exprs& in) {
      const Expr update = layer.Activate(0, in[1] + in[4]);
      const Expr candidate = layer.Activate(1, in[3] + (resets_last ? reset(in) * in[6] : in[6]));
      return Exprs{(1 - update) * candidate + update * in[0]};
    });
  };
}

Recurrence LstmStep(const Direction& layer) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate, kCount };
  return [&, recur = layer.Recurrence(0, kCount), peepholes = layer.Peepholes()](
             const Part& x, const Parts& states) {
    return layer.op().ComputeAll(
        layer.EachGate({x, recur(states[0]), peepholes, states[1]}), [&](const Exprs& in) {
          const auto sum = [&](Gate gate) { return in[gate] + in[kCount + gate]; };
          const auto opening = [&](Gate gate, const Expr& cell) {
            return layer.Activate(
                0, layer.has(kPeepholes) ? sum(gate) + in[2 * kCount + gate] * cell : sum(gate));
          };
          const Expr input = opening(kInput, in.back());
          const Expr forget =
              layer.op().arg<bool>("input_forget") ? 1 - input : opening(kForget, in.back());
          const Expr cell = forget * in.back() + input * layer.Activate(1, sum(kCandidate));
          return Exprs{opening(kOutput, cell) * layer.Unclipped(2, cell), cell};
        });
  };
}

struct Cell {
  int64_t gates;
  int states;
  Strings activations;
  Recurrence (*prepare)(const Direction&);
};

// The outputs as [steps, 1, batch, hidden], and then the last states as [1, batch, hidden].
Parts RunDirection(const Direction& layer, const Cell& cell, bool reverse) {
  Composer& op = layer.op();
  const Part products = layer.InputProducts();
  const int64_t batch = products.shape()[1];
  Part lengths;
  if (layer.has(kLengths)) {
    lengths = op.Reshape(
        CheckedRange(op, op.input_part(kLengths), layer.steps(), "a length is past the last step"),
        {batch, 1});
  }
  Parts states = {layer.InitialState(kHidden)};
  if (cell.states == 2) states.push_back(layer.InitialState(kCell));
  const Recurrence step = cell.prepare(layer);
  Parts outputs(layer.steps());
  for (int64_t turn = 0; turn < layer.steps(); ++turn) {
    const int64_t t = reverse ? layer.steps() - 1 - turn : turn;
    Parts next =
        step(op.Reshape(op.Slice(products, 0, t, 1), {batch, products.shape()[2]}), states);
    Part output = next[0];
    if (layer.has(kLengths)) {
      output = op.Compute({lengths, output},
                          [&](const Exprs& in) { return Where(in[0] > t, in[1], 0); });
      for (int i = 0; i < cell.states; ++i) {
        next[i] = op.Compute({lengths, next[i], states[i]},
                             [&](const Exprs& in) { return Where(in[0] > t, in[1], in[2]); });
      }
    }
    outputs[t] = op.Reshape(output, {1, 1, batch, output.shape()[1]});
    states = next;
  }
  Parts results = {op.Concat(outputs, 0)};
  for (const Part& state : states)
    results.push_back(op.Reshape(state, {1, batch, state.shape()[1]}));
  return results;
}

Parts Recurrent(Composer& op, const Cell& cell) {
  const std::string& direction = op.arg<std::string>("direction");
  Require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
          "`direction` must be forward, reverse or bidirectional");
  for (const RecurrentInput input : {kX, kW, kR}) {
    Require(op.input(input).rank() == 3 && op.input(input).size() > 0,
            "X, W and R must have rank 3, and may not be empty");
  }
  const bool batch_first = op.arg<bool>("batch_first");
  Require(op.input(kX).shape[batch_first ? 1 : 0] <= kMostSteps, "the limit is ", kMostSteps,
          " steps");
  const int64_t count = direction == "bidirectional" ? 2 : 1;
  Strings names = op.arg<Strings>("activations");
  for (int64_t d = 0; d < count && !op.has_arg("activations"); ++d)
    names.insert(names.end(), cell.activations.begin(), cell.activations.end());
  Require(names.size() >= count * cell.activations.size(), "`activations` needs ",
          cell.activations.size(), " for each direction");
  names.resize(count * cell.activations.size());

  const auto run = [&](int64_t index) {
    return RunDirection({op, index, count, cell.gates, ParseActivations(op, names)}, cell,
                        index == 1 || direction == "reverse");
  };
  Parts results = run(0);
  const Parts backward = count == 2 ? run(1) : Parts{};
  for (size_t i = 0; i < results.size(); ++i) {
    Part& y = results[i];
    if (count == 2) y = op.Concat({y, backward[i]}, i == 0 ? 1 : 0);
    if (batch_first) y = op.Transpose(y, i == 0 ? Ints{2, 0, 1, 3} : Ints{1, 0, 2});
    y = CastPart(op, y, op.input(kX).dtype);
  }
  return results;
}

Schema RecurrentSchema(std::string type, const std::string& doc, const Cell& cell) {
  return Schema(std::move(type))
      .Doc(doc + " An optional input that is empty counts as absent.")
      .Input("X", kFloatTypes, "[steps, batch, inputs]")
      .Input("W", kFloatTypes, "[directions, gates * hidden, inputs]")
      .Input("R", kFloatTypes, "[directions, gates * hidden, hidden]")
      .OptionalInput("B", kPlainTypes, "[directions, 2 * gates * hidden]: for W, then for R.")
      .OptionalInput("lengths", kIntegerTypes, "[batch]. Past its length, a sequence gives zeros.")
      .OptionalInput("initial_h", kPlainTypes, "[directions, batch, hidden]")
      .Output("Y", "[steps, directions, batch, hidden]")
      .OptionalOutput("last_h", "As `initial_h`.")
      .Arg("direction", "forward", "Or `reverse`, or `bidirectional`.")
      .Arg("batch_first", false, "The batch is the first dimension of X, Y and the states.")
      .Arg("activations", cell.activations,
           "For each direction: Sigmoid, Tanh, Relu, LeakyRelu or HardSigmoid.")
      .Arg("activation_alpha", Floats{}, "For the activations that have one, in order.")
      .Arg("activation_beta", Floats{}, "Likewise.")
      .OptionalArg("clip", {ArgumentKind::kFloat}, "The largest magnitude that enters a gate.")
      .OptionalArg("hidden_size", {ArgumentKind::kInt}, "It must agree with R.")
      .Composite([cell](Composer& op) { return Recurrent(op, cell); });
}

}  // namespace

DOPPIO_OPERATORS(recurrent, registry) {
  registry.Add(RecurrentSchema("RNNLayer", "A plain recurrent layer, which has one gate.",
                               {1, 1, {"Tanh"}, PlainStep}));
  registry.Add(RecurrentSchema("GRULayer",
                               "Gated recurrent units. The gates are update, reset and candidate.",
                               {3, 1, {"Sigmoid", "Tanh"}, GruStep})
                   .Arg("linear_before_reset", false,
                        "The reset gate scales the product with R, not the state."));
  registry.Add(
      RecurrentSchema("LSTMLayer",
                      "Long short-term memory. The gates are input, output, forget and candidate.",
                      {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep})
          .OptionalInput("initial_c", kPlainTypes, "As `initial_h`.")
          .OptionalInput("P", kPlainTypes, "[directions, 3 * hidden]: the peepholes.")
          .OptionalOutput("last_c", "As `initial_h`.")
          .Arg("input_forget", false, "The forget gate is one less the input gate."));
}

}  // namespace doppio
