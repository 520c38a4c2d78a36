#pragma once

// Arguments that a data-parallel net carries into its saved form.

namespace doppio {

// Of a net: its random operators draw other numbers on each rank.
inline constexpr const char* kDataParallel = "data_parallel";
// Of an operator there: all the same, this one does not.
inline constexpr const char* kSameOnEveryRank = "same_on_every_rank";

}  // namespace doppio
