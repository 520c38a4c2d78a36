#pragma once

#include <cstdint>
#include <string>

#include "doppio/core/kernel.h"
#include "doppio/operators/index/indices.h"

namespace doppio {

// What _CheckRange and _Offsets need of their setup.
struct RangeProblem {
  explicit RangeProblem(KernelSetup& setup)
      : count(setup.input(0).size()),
        highest(setup.arg<int64_t>("highest")),
        is_wide(setup.input(0).dtype == DType::kInt64),
        fault(setup.DeclareFault(setup.arg<std::string>("cause"))) {}

  constexpr int64_t Clamped(int64_t value) const {
    return value < 0 ? 0 : value > highest ? highest : value;
  }

  int64_t count;
  int64_t highest;
  bool is_wide;
  int32_t fault;
};

}  // namespace doppio
