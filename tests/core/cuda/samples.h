#pragma once

#include <string>
#include <vector>

#include "doppio/core/loop/loop_nest.h"

namespace doppio::test {

// Empty strides mean contiguous.
LoopNest AddNest(DType dtype, const Shape& sizes, const Strides& b, const Strides& a = {});
LoopNest CopyNest(DType dtype, const Shape& sizes, const Strides& from, const Strides& to = {});
LoopNest TriuNest(DType dtype, const Shape& sizes, const Strides& from = {});
LoopNest SumNest(DType dtype, const Shape& sizes, const Strides& result);
// (x - max) * sum((x - max)^2), and that sum.
LoopNest CenteringNest(DType dtype, const Shape& sizes, const Strides& per_row);
LoopNest QuantizedAddNest(int64_t size, float scale);
// s = a + b; the column sums of Triu(Where(And(s < c, a > b), s * a, s)).
LoopNest MaskedColumnSumNest(int64_t size);

struct Sample {
  std::string name;
  LoopNest nest;
};

// A nest for each kind of generated kernel, and for each way in which one lays out its threads.
std::vector<Sample> Samples();

}  // namespace doppio::test
