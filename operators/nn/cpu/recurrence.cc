// Each step is a product with the packed filter, and then one loop of the engine's for the gates.

#include "doppio/operators/nn/recurrence.h"

#include <cstring>
#include <vector>

#include "doppio/core/backend/resources.h"
#include "doppio/core/base/integers.h"
#include "doppio/core/expr/lower.h"
#include "doppio/core/expr/node.h"
#include "doppio/operators/nn/cpu/product.h"

namespace doppio::cpu {
namespace {

struct ExprMath {
  static Expr Exp(const Expr& x) { return doppio::Exp(x); }
  static Expr Tanh(const Expr& x) { return doppio::Tanh(x); }
  static Expr Where(const Expr& is, const Expr& a, const Expr& b) {
    return doppio::Where(is, a, b);
  }
};

class Recurrence {
 public:
  explicit Recurrence(KernelSetup& setup)
      : cell_(setup),
        dtype_(setup.output(0).dtype),
        steps_(setup.output(0).shape[0]),
        batch_(setup.output(0).shape[1]),
        hidden_(setup.output(0).shape[2]),
        gate_bytes_(hidden_ * static_cast<int64_t>(SizeOf(dtype_))),
        threads_(ThreadsFor(static_cast<double>(batch_ * cell_.gates * hidden_ * hidden_), setup)),
        product_(ProductOf(cell_.resets_first ? 2 : cell_.gates)),
        reset_product_(ProductOf(1)) {
    for (const RecurrenceInput input : {kFirstHidden, kFirstCell, kSequenceLengths})
      is_given_[input] = setup.input(input).rank() > 0;
    Reservations reserved(kCpu, setup.threads());
    const Cell::Unit<Expr> unit = UnitOfInputs();
    if (cell_.resets_first) reset_ = Prepare({cell_.Reset<ExprMath>(unit)}, reserved);
    const auto [hidden, cell] = cell_.Advance<ExprMath>(unit);
    const Expr goes_on = Input(kLength) > Input(kStep);
    Exprs results = {Where(goes_on, hidden, 0), Where(goes_on, hidden, unit.hidden)};
    if (cell_.gates == Cell::kMostGates) results.push_back(Where(goes_on, cell, unit.cell));
    advance_ = Prepare(results, reserved);
    engine_bytes_ = RoundUp(static_cast<int64_t>(reserved.scratch_bytes()), kLineBytes);
    setup.ReserveScratch(engine_bytes_ + (cell_.gates + 1) * batch_ * gate_bytes_);
  }

  void operator()(const KernelCall& call) const {
    const int64_t state_bytes = batch_ * gate_bytes_;
    std::byte* const sums = static_cast<std::byte*>(call.scratch) + engine_bytes_;
    std::byte* const reset = sums + cell_.gates * state_bytes;
    std::array<void*, 3> outputs = {nullptr, call.outputs[1], call.outputs[2]};
    for (const auto& [first, state] : {std::pair{kFirstHidden, 1}, {kFirstCell, 2}}) {
      is_given_[first] ? std::memcpy(outputs[state], call.inputs[first], state_bytes)
                       : std::memset(outputs[state], 0, state_bytes);
    }
    int64_t step = 0;
    int64_t whole = steps_;
    std::array<void*, kOperands> operands{};
    for (int gate = 0; gate < cell_.gates; ++gate) operands[kR + gate] = sums + gate * gate_bytes_;
    for (int gate = 0; gate < 3 && cell_.has_peepholes; ++gate)
      operands[kPeepholes + gate] = Address(call, kPeepholeWeights) + gate * gate_bytes_;
    operands[kHidden] = outputs[1];
    operands[kCell] = outputs[2];
    operands[kLength] = is_given_[kSequenceLengths] ? call.inputs[kSequenceLengths] : &whole;
    operands[kStep] = &step;

    for (int64_t turn = 0; turn < steps_; ++turn) {
      step = cell_.is_reverse ? steps_ - 1 - turn : turn;
      std::byte* const x = Address(call, kProducts) + step * cell_.gates * state_bytes;
      for (int gate = 0; gate < cell_.gates; ++gate) operands[kX + gate] = x + gate * gate_bytes_;
      Multiply(product_, call, outputs[1], kRecurrentFilter, 0, sums, turn);
      if (cell_.resets_first) {
        reset_.Run(call, operands, {reset});
        Multiply(reset_product_, call, reset, kResetFilter, 2, sums, turn);
      }
      outputs[0] = call.output<std::byte>(0) + step * state_bytes;
      advance_.Run(call, operands, outputs);
    }
  }

 private:
  enum Operand : uint8_t {
    kX = 0,
    kR = 4,
    kPeepholes = 8,
    kHidden = 11,
    kCell,
    kLength,
    kStep,
    kOperands
  };

  struct GateLoop {
    void Run(KernelCall call, const std::array<void*, kOperands>& operands,
             const std::array<void*, 3>& results) const {
      std::array<void*, kOperands> read{};
      std::array<void*, 3> written{};
      for (size_t i = 0; i < inputs.size(); ++i) read[i] = operands[inputs[i]];
      for (size_t i = 0; i < outputs.size(); ++i) written[i] = results[outputs[i]];
      call.inputs = read.data();
      call.outputs = written.data();
      kernel(call);
    }

    Kernel kernel;
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  static std::byte* Address(const KernelCall& call, RecurrenceInput input) {
    return static_cast<std::byte*>(call.inputs[input]);
  }

  Expr Input(int operand) const {
    return InputExpr(operand, {operand >= kLength ? DType::kInt64 : dtype_, {batch_, hidden_}});
  }

  Cell::Unit<Expr> UnitOfInputs() const {
    return {{Input(kX), Input(kX + 1), Input(kX + 2), Input(kX + 3)},
            {Input(kR), Input(kR + 1), Input(kR + 2), Input(kR + 3)},
            {Input(kPeepholes), Input(kPeepholes + 1), Input(kPeepholes + 2)},
            Input(kHidden),
            Input(kCell)};
  }

  Access AccessOf(int operand) const {
    if (operand >= kLength) {
      return {
          DType::kInt64, {operand == kLength && is_given_[kSequenceLengths], 0}, sizeof(int64_t)};
    }
    const int64_t gates = operand < kPeepholes ? cell_.gates : operand < kHidden ? 0 : 1;
    return {dtype_, {gates * hidden_, 1}, SizeOf(dtype_)};
  }

  GateLoop Prepare(const Exprs& results, Reservations& reserved) const {
    const Lowered lowered = Lower(results, kOperands, nullptr);
    Require(lowered.stages.size() == 1, "the gates are not one loop");
    const Lowered::Stage& stage = lowered.stages[0];
    std::vector<Access> inputs;
    std::vector<int> outputs;
    inputs.reserve(stage.inputs.size());
    outputs.reserve(stage.outputs.size());
    for (const int operand : stage.inputs) inputs.push_back(AccessOf(operand));
    for (const int local : stage.outputs)
      outputs.push_back(std::ranges::find(lowered.results, local) - lowered.results.begin());
    const LoopNest nest = Collapse({stage.loop.domain, stage.loop.program, inputs,
                                    std::vector(outputs.size(), AccessOf(kHidden))});
    return {doppio::PrepareLoop(nest, reserved), stage.inputs, outputs};
  }

  Product ProductOf(int64_t gates) const {
    ProductShape shape = {.dtype = dtype_,
                          .spans = {{0, 0, hidden_}},
                          .a_step = gate_bytes_ / hidden_,
                          .depth = hidden_,
                          .columns = gates * hidden_};
    shape.rows.back() = {batch_, {gate_bytes_, cell_.gates * gate_bytes_}};
    return {std::move(shape), threads_};
  }

  void Multiply(const Product& product, const KernelCall& call, const void* state,
                RecurrenceInput filter, int64_t first_gate, std::byte* sums, int64_t turn) const {
    const Operands operands = {.x = static_cast<const std::byte*>(state),
                               .filter = Address(call, filter),
                               .bias = Address(call, kRecurrentBias) + first_gate * gate_bytes_,
                               .y = sums + first_gate * gate_bytes_};
    // Each turn starts with the weights that the last one has left in the cache.
    Share(threads_, product.items(), [&](int, int64_t begin, int64_t end) {
      product.Run(operands, {begin, end}, turn % 2 == 1);
    });
  }

  Cell cell_;
  DType dtype_;
  int64_t steps_;
  int64_t batch_;
  int64_t hidden_;
  int64_t gate_bytes_;  // Of one row.
  int threads_;
  Product product_;
  Product reset_product_;
  std::array<bool, kSequenceLengths + 1> is_given_{};
  GateLoop reset_;
  GateLoop advance_;
  int64_t engine_bytes_ = 0;
};

}  // namespace

Kernel PrepareRecurrence(KernelSetup& setup) { return Recurrence(setup); }

}  // namespace doppio::cpu
