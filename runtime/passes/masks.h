#pragma once

// Finds what a mask of attention says, in less memory than the scores would take. The last two axes
// of a term's frame are the queries and the keys, and it shows its casts.

#include <cstdint>
#include <optional>

#include "doppio/runtime/passes/patterns.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {

// The mask at size 1 along each axis on which it cannot change, if that makes it smaller. One that
// is `for_keys` must be the same for all queries.
std::optional<PatternInput> Shrunk(const Term& mask, bool for_keys);

// A mask with two values.
struct BandedMask {
  // It is `inside` where key - query is in [first, last] and `keys`, if it has a formula, is true.
  int64_t first = INT64_MIN;
  int64_t last = INT64_MAX;
  PatternInput keys{};
  double inside = 0;
  double outside = 0;
};

std::optional<BandedMask> AsBand(const Term& mask);

// Exchanges the inside and the outside. False unless the mask has just one condition.
bool Flip(BandedMask& mask);

}  // namespace doppio
