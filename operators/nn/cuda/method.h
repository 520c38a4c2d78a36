#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

// One way to compute a problem. Many threads may run it at once.
struct Method {
  int64_t scratch_bytes = 0;
  std::function<void(const Operands&)> run{};
  std::string name = "Doppio: direct";  // A trial's winner has its family's and its own.
};

// A method that is built only if it is wanted. Building it, or running it, may fail.
struct Candidate {
  std::string name{};  // The same in every process, for one problem and library version.
  std::function<Method()> build{};
};

using Candidates = std::vector<Candidate>;

// Candidates from one source, whose library is loaded only if they are listed.
struct Family {
  std::string name{};
  std::function<Candidates()> list{};
  bool needs_check = false;  // Some of them lose a NaN, or cannot overwrite the residual.
};

using Families = std::vector<Family>;

// What a library may ask for, beyond room for a copy of its operands.
inline constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

// The same candidates, each with more work around it.
inline Candidates Wrap(Candidates candidates, const std::function<Method(Method)>& wrap) {
  for (Candidate& candidate : candidates) {
    candidate.build = [build = candidate.build, wrap] { return wrap(build()); };
  }
  return candidates;
}

}  // namespace doppio::cuda
