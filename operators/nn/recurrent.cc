// Recurrent layers. The inputs' products are one for all steps, which _Recurrence then takes.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/recurrence.h"

namespace doppio {
namespace {

enum RecurrentInput : uint8_t { kX, kW, kR, kB, kLengths, kHidden, kCell, kPeepholes };

struct CellKind {
  int64_t gates;
  int states;
  Strings activations;
};

// _Recurrence's arguments for the activations [begin, end). Each activation that has parameters
// takes the next of the alphas and betas.
Arguments ParseActivations(const OpContext& op, const Strings& names, size_t begin, size_t end) {
  const Strings known = {"sigmoid", "tanh", "relu", "leakyrelu", "hardsigmoid"};
  const auto taker = [&](const char* name) {
    return [&list = op.arg<Floats>(name), next = size_t{0}](float fallback) mutable {
      return next < list.size() ? list[next++] : fallback;
    };
  };
  auto next_alpha = taker("activation_alpha");
  auto next_beta = taker("activation_beta");
  Ints functions;
  Floats alphas;
  Floats betas;
  for (size_t i = 0; i < end; ++i) {
    const int64_t function = std::ranges::find(known, Lowercase(names[i])) - known.begin();
    Require(function < std::ssize(known), "the activation ", Quoted(names[i]),
            " is not one of Sigmoid, Tanh, Relu, LeakyRelu and HardSigmoid");
    const bool is_hard = function == Cell::kHardSigmoid;
    const float alpha = is_hard                        ? next_alpha(0.2F)
                        : function == Cell::kLeakyRelu ? next_alpha(0.01F)
                                                       : 0;
    const float beta = is_hard ? next_beta(0.5F) : 0;
    if (i < begin) continue;
    functions.push_back(function);
    alphas.push_back(alpha);
    betas.push_back(beta);
  }
  return {{"functions", functions}, {"alphas", alphas}, {"betas", betas}};
}

// One direction of a layer, in float32 or float64.
class Direction {
 public:
  Direction(Composer& op, int64_t index, int64_t count, int64_t gates)
      : op_(op), index_(index), count_(count), gates_(gates), hidden_(op.input(kR).shape.back()) {
    Require(!op.has_arg("hidden_size") || op.arg<int64_t>("hidden_size") == hidden_,
            "`hidden_size` is not the last size of R");
  }

  // The outputs as [steps, 1, batch, hidden], and then the last states as [1, batch, hidden].
  Parts Run(const Part& x, Arguments arguments) const {
    const int64_t steps = x.shape()[0];
    const int64_t batch = x.shape()[1];
    const Part biases = Weights(kB, {2 * gates_ * hidden_});
    const Part absent = Zeros(op_, {dtype(), {}});
    const bool resets_first = gates_ == 3 && !op_.arg<bool>("linear_before_reset");
    arguments["gates"] = gates_;
    for (const char* name : {"clip", "input_forget"}) {
      if (op_.has_arg(name)) arguments[name] = op_.argument(name);
    }
    const Part products =
        op_.Add("FC", {x, Weights(kW, {gates_ * hidden_, x.shape()[2]}), Gates(biases, 0, gates_)},
                {{"axis", 2}});
    Parts results =
        op_.Add("_Recurrence",
                {products, Filter(0, resets_first ? 2 : gates_),
                 resets_first ? Filter(2, 1) : absent, Gates(biases, gates_, gates_),
                 has(kPeepholes) ? Weights(kPeepholes, {3 * hidden_}) : absent,
                 has(kHidden) ? InitialState(kHidden, batch) : absent,
                 has(kCell) ? InitialState(kCell, batch) : absent,
                 has(kLengths) ? op_.Reshape(CheckedRange(op_, op_.input_part(kLengths), steps,
                                                          "a length is past the last step"),
                                             {batch})
                               : absent},
                std::move(arguments), 3);
    return {op_.Reshape(results[0], {steps, 1, batch, hidden_}),
            op_.Reshape(results[1], {1, batch, hidden_}),
            op_.Reshape(results[2], {1, batch, hidden_})};
  }

 private:
  DType dtype() const { return Widened(op_.input(kX).dtype); }
  bool has(RecurrentInput input) const {
    return input < op_.num_inputs() && op_.input(input).size() > 0;
  }

  Part Filter(int64_t first_gate, int64_t gates) const {
    return op_.Derive([&] {
      return PrepareFilter(op_, Gates(Weights(kR, {gates_ * hidden_, hidden_}), first_gate, gates),
                           1);
    });
  }

  Part InitialState(RecurrentInput input, int64_t batch) const {
    Part all = op_.input_part(input);
    if (op_.arg<bool>("batch_first") && all.rank() == 3) all = op_.Transpose(all, {1, 0, 2});
    return Own(all, {batch, hidden_});
  }

  Part Weights(RecurrentInput input, const Shape& shape) const {
    return op_.Derive([&] {
      return has(input) ? Own(op_.input_part(input), shape) : Zeros(op_, {dtype(), shape});
    });
  }

  Part Gates(const Part& part, int64_t first, int64_t count) const {
    return op_.Slice(part, 0, first * hidden_, count * hidden_);
  }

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
  int64_t hidden_;
};

Parts Recurrent(Composer& op, const CellKind& cell) {
  const std::string& direction = op.arg<std::string>("direction");
  Require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
          "`direction` must be forward, reverse or bidirectional");
  for (const RecurrentInput input : {kX, kW, kR}) {
    Require(op.input(input).rank() == 3 && op.input(input).size() > 0,
            "X, W and R must have rank 3, and may not be empty");
  }
  const bool batch_first = op.arg<bool>("batch_first");
  Part x = CastPart(op, op.input_part(kX), Widened(op.input(kX).dtype));
  if (batch_first) x = op.Transpose(x, {1, 0, 2});
  const int64_t count = direction == "bidirectional" ? 2 : 1;
  Strings names = op.arg<Strings>("activations");
  for (int64_t d = 0; d < count && !op.has_arg("activations"); ++d)
    names.insert(names.end(), cell.activations.begin(), cell.activations.end());
  Require(names.size() >= count * cell.activations.size(), "`activations` needs ",
          cell.activations.size(), " for each direction");
  const auto run = [&](int64_t index) {
    const size_t each = cell.activations.size();
    Arguments arguments = ParseActivations(op, names, index * each, (index + 1) * each);
    arguments["reverse"] = index == 1 || direction == "reverse";
    return Direction(op, index, count, cell.gates).Run(x, std::move(arguments));
  };
  Parts results = run(0);
  results.erase(results.begin() + 1 + cell.states, results.end());
  const Parts backward = count == 2 ? run(1) : Parts{};
  for (size_t i = 0; i < results.size(); ++i) {
    Part& y = results[i];
    if (count == 2) y = op.Concat({y, backward[i]}, i == 0 ? 1 : 0);
    if (batch_first) y = op.Transpose(y, i == 0 ? Ints{2, 0, 1, 3} : Ints{1, 0, 2});
    y = CastPart(op, y, op.input(kX).dtype);
  }
  return results;
}

Schema RecurrentSchema(std::string type, const std::string& doc, const CellKind& cell) {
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
  registry.Add(Schema("_Recurrence")
                   .InputList("X")
                   .Output("Y")
                   .Output("h")
                   .Output("c")
                   .Arg("gates", 1, "1, 3 or 4.")
                   .Arg("reverse", false, "It takes the last step first.")
                   .Arg("input_forget", false, "As in LSTMLayer.")
                   .Arg("clip", INFINITY, "Likewise.")
                   .Arg("functions", Ints{}, "Each activation's Cell::Function.")
                   .Arg("alphas", Floats{}, "For each.")
                   .Arg("betas", Floats{}, "For each.")
                   .Shapes([](const OpContext& op) {
                     TensorSpec y = op.input(kProducts);
                     y.shape[2] /= op.arg<int64_t>("gates");
                     const TensorSpec state = {y.dtype, {y.shape[1], y.shape[2]}};
                     return std::vector{y, state, state};
                   }));
  registry.Add(RecurrentSchema("RNNLayer", "A plain recurrent layer, which has one gate.",
                               {1, 1, {"Tanh"}}));
  registry.Add(RecurrentSchema("GRULayer",
                               "Gated recurrent units. The gates are update, reset and candidate.",
                               {3, 1, {"Sigmoid", "Tanh"}})
                   .Arg("linear_before_reset", false,
                        "The reset gate scales the product with R, not the state."));
  registry.Add(
      RecurrentSchema("LSTMLayer",
                      "Long short-term memory. The gates are input, output, forget and candidate.",
                      {4, 2, {"Sigmoid", "Tanh", "Tanh"}})
          .OptionalInput("initial_c", kPlainTypes, "As `initial_h`.")
          .OptionalInput("P", kPlainTypes, "[directions, 3 * hidden]: the peepholes.")
          .OptionalOutput("last_c", "As `initial_h`.")
          .Arg("input_forget", false, "The forget gate is one less the input gate."));
}

}  // namespace doppio
