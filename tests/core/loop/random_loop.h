#pragma once

#include <cstdint>
#include <vector>

#include "doppio/tests/core/loop/loop_case.h"

namespace doppio::test {

// Gives every input random elements. With `specials`, some are extremes, ties, NaN and the like.
void FillInputs(LoopCase& loop, uint64_t seed, bool specials);

// One case for each primitive on each of its dtypes, with every combination of special values in
// the first two operands, then `count` random ones.
std::vector<LoopCase> PrimitiveCases(int64_t count);

// A loop of up to about `max_elements`, with a random program, shape, strides, alignments, masks,
// in-place outputs and reduction. It has no transcendental function.
LoopCase RandomLoop(uint64_t seed, int64_t max_elements);

// The same, with indexed loads and with reductions whose results are used.
LoopCase RandomRowProgram(uint64_t seed, int64_t max_elements);

}  // namespace doppio::test
