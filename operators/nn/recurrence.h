#pragma once

// _Recurrence(P [steps, batch, gates * hidden], R, R2, B [gates * hidden], peepholes [3 * hidden],
//             h [batch, hidden], c [batch, hidden], lengths [batch])
//     -> Y [steps, batch, hidden], h, c
// One direction of a recurrent layer, in float32 or float64. P has the inputs' products. R and R2
// are filters as for _FC: R2 is the candidate's of a GRU that resets first, and R the other gates'.
// An input that is absent is a scalar.

#include <array>
#include <cmath>
#include <cstdint>

#include "doppio/core/kernel.h"

namespace doppio {

enum RecurrenceInput : uint8_t {
  kProducts,
  kRecurrentFilter,
  kResetFilter,
  kRecurrentBias,
  kPeepholeWeights,
  kFirstHidden,
  kFirstCell,
  kSequenceLengths
};

// What one step does to one unit. V is an Expr or a number, and `Math` has its functions.
struct Cell {
  static constexpr int kMostGates = 4;
  enum Function : uint8_t { kSigmoid, kTanh, kRelu, kLeakyRelu, kHardSigmoid };
  struct Activation {
    Function function = kTanh;
    float alpha = 0;
    float beta = 0;
  };
  template <class V>
  struct Unit {
    std::array<V, kMostGates> x;  // The products of the input, and of the hidden state.
    std::array<V, kMostGates> r;
    std::array<V, 3> peepholes;
    V hidden;
    V cell;
  };

  explicit Cell(const OpContext& op)
      : gates(op.arg<int>("gates")),
        is_reverse(op.arg<bool>("reverse")),
        resets_first(op.input(kResetFilter).rank() > 0),
        has_peepholes(op.input(kPeepholeWeights).rank() > 0),
        couples_gates(op.arg<bool>("input_forget")),
        clip(op.arg<float>("clip")) {
    for (size_t i = 0; i < op.arg<Ints>("functions").size(); ++i) {
      activations.at(i) = {static_cast<Function>(op.arg<Ints>("functions")[i]),
                           op.arg<Floats>("alphas").at(i), op.arg<Floats>("betas").at(i)};
    }
  }

  // The hidden state of a GRU, as its candidate's product takes it.
  template <class Math, class V>
  constexpr V Reset(const Unit<V>& u) const {
    return Gate<Math>(0, u.x[1] + u.r[1]) * u.hidden;
  }

  // The next hidden state, and the next cell.
  template <class Math, class V>
  constexpr std::array<V, 2> Advance(const Unit<V>& u) const {
    if (gates == 1) return {Gate<Math>(0, u.x[0] + u.r[0]), u.cell};
    if (gates == 3) {
      const V update = Gate<Math>(0, u.x[0] + u.r[0]);
      const V past = resets_first ? u.r[2] : Gate<Math>(0, u.x[1] + u.r[1]) * u.r[2];
      return {(1 - update) * Gate<Math>(1, u.x[2] + past) + update * u.hidden, u.cell};
    }
    const V input = Opening<Math, 0>(u, u.cell);
    const V forget = couples_gates ? 1 - input : Opening<Math, 2>(u, u.cell);
    const V cell = forget * u.cell + input * Gate<Math>(1, u.x[3] + u.r[3]);
    return {Opening<Math, 1>(u, cell) * Activate<Math>(2, cell), cell};
  }

  int gates;
  bool is_reverse;
  bool resets_first;
  bool has_peepholes;
  bool couples_gates;
  float clip;
  std::array<Activation, 3> activations{};

 private:
  template <class Math, class V>
  static constexpr V Clamped(const V& x, float low, float high) {
    return Math::Where(x < low, low, Math::Where(x > high, high, x));
  }

  template <class Math, class V>
  constexpr V Activate(int index, const V& x) const {
    const Activation& f = activations[index];
    switch (f.function) {
      case kSigmoid: return 1 / (1 + Math::Exp(-x));
      case kTanh: return Math::Tanh(x);
      case kRelu: return Math::Where(x < 0, 0, x);
      case kLeakyRelu: return Math::Where(x < 0, f.alpha * x, x);
      default: return Clamped<Math>(f.alpha * x + f.beta, 0, 1);
    }
  }

  template <class Math, class V>
  constexpr V Gate(int activation, const V& x) const {
    return Activate<Math>(activation, clip < INFINITY ? Clamped<Math>(x, -clip, clip) : x);
  }

  template <class Math, int kGate, class V>
  constexpr V Opening(const Unit<V>& u, const V& cell) const {
    const V sum = u.x[kGate] + u.r[kGate];
    return Gate<Math>(0, has_peepholes ? sum + u.peepholes[kGate] * cell : sum);
  }
};

namespace cpu {
Kernel PrepareRecurrence(KernelSetup& setup);
}
namespace cuda {
Kernel PrepareRecurrence(KernelSetup& setup);
}

}  // namespace doppio
