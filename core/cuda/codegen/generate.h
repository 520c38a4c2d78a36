#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/loop/loop_nest.h"

namespace doppio::cuda {

// Its arguments are the array of inputs (one null if there are none), the array of outputs and the
// parameters, each by value, then the scratch, counters and status of a KernelCall.
inline constexpr const char* kKernelName = "doppio_loop";

struct GeneratedKernel {
  // Follows Prelude(). It holds the loop's structure; every size, stride and constant is among the
  // parameters.
  std::string source{};
  std::vector<uint64_t> parameters{};
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned cluster = 1;  // In blocks.
  size_t scratch_bytes = 0;
  size_t counters = 0;
};

std::string_view Prelude();
// The GPU that a kernel is for.
struct Target {
  int multiprocessors = 1;
  int most_cluster = 1;  // In blocks.
};

// Nothing if the loop needs a kernel for each phase, since its rows do not fit a cluster.
std::optional<GeneratedKernel> GenerateKernel(const LoopNest& nest, const Target& target);

}  // namespace doppio::cuda
