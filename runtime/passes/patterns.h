#pragma once

// Operators that exporters write out as several.

#include <optional>
#include <string>
#include <vector>

#include "doppio/core/expr.h"
#include "doppio/runtime/graph/uses.h"

namespace doppio {

// A tensor that a pattern reads: one view, or a formula of several.
struct PatternInput {
  std::vector<Value> views{};
  std::optional<Expr> formula{};

  // Adds a view, cut to size 1 wherever it stands still, and returns it for the formula.
  Expr Read(Value view);
};

// An operator whose result, in row-major order, is a node's output as that lies in memory.
struct Pattern {
  std::string type{};
  std::vector<PatternInput> inputs{};
  std::vector<ValueId> unneeded{};  // Roots that it does without, and that others may read.
  Arguments arguments{};
  const char* note = "";  // For each of the operators that it replaces.
};

// It is given the node that would end the pattern, which has one output that is not empty. Of a
// near miss it sets `obstacle`.
std::optional<Pattern> MatchAttention(const Uses& uses, const Node& last, const char*& obstacle);

}  // namespace doppio
