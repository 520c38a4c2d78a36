#pragma once

// Operators that exporters write out as several. All are recognised in float32 alone.

#include <optional>
#include <string>
#include <vector>

#include "doppio/runtime/passes/terms.h"

namespace doppio {

// An operator whose result, in row-major order, is a node's output as that lies in memory.
struct Pattern {
  struct Input {
    Value view{};
    bool is_negated = false;
  };

  std::string type{};
  std::vector<Input> inputs{};
  Arguments arguments{};
  const char* note = "";  // For each of the operators that it replaces.
};

// It is given the node that would end the pattern, which has one output that is not empty.
std::optional<Pattern> MatchAttention(const Uses& uses, const Node& last);

}  // namespace doppio
