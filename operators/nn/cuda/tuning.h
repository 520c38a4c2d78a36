#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// What it takes to try methods on made-up operands.
struct Trial {
  std::string problem{};  // Tells it from every other.
  // The same without the sizes that a batch or a sequence changes, and the product of those.
  std::string kind{};
  int64_t scale = 1;
  DType dtype = DType::kFloat32;
  // The elements that each operand spans; 0 if there is no such operand.
  int64_t x = 0;
  int64_t w = 0;
  int64_t bias = 0;
  int64_t residual = 0;
  int64_t y = 0;
  // Whether NaN must pass from the bias to Y, and Y may be the residual's memory.
  bool is_layer = true;
  // Computes some of the outputs, the first among them.
  std::function<void(const Operands&)> reference{};
};

// The fastest candidate on the current GPU that agrees with the reference; if none does, a method
// whose `run` is empty. The choice is remembered in the process and in the disk cache, and serves
// each problem of the kind whose scale has as many bits. If the trial runs out of memory, nothing
// is remembered.
Method ChooseMethod(const Trial& trial, const Families& families);

}  // namespace doppio::cuda
