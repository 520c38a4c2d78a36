#pragma once

// The three products of a convolution, for front ends. Each one's gradients are the other two.
// Parts are channels-last, with any strides, and may be empty. Results have the dtype of `x`.

#include <cstdint>

#include "doppio/operators/nn/window.h"

namespace doppio {

struct Convolver {
  Composer& op;
  Window window;
  int64_t group;

  // `w` is [O, kernels..., C / group], and `bias` comes from PrepareBias.
  Part Forward(const Part& x, const Part& w, const Part& bias) const;
  // `w` is [C, kernels..., O / group]. The result has `shape`, which the window's positions need
  // not cover to its end.
  Part Transposed(const Part& x, const Part& w, const Part& bias, const Shape& shape) const;
  // Of Forward, whose result has the gradient `dy`.
  Part FilterGradient(const Part& x, const Part& dy) const;
};

}  // namespace doppio
