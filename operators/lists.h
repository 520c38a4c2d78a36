#pragma once

// Axes and other short lists, which an operator takes as an argument or as an input.

#include <string_view>
#include <vector>

#include "doppio/operators/common.h"

namespace doppio {

// The input `index` if it is given and not empty, else the argument, else nothing.
Ints ListInputOrArg(const OpContext& op, int index, std::string_view name);
// The input `index`, which must have one element, if it is given; else the argument.
int64_t IntInputOrArg(const OpContext& op, int index, std::string_view name);

// The dimensions from `begin` up to `end`.
Ints AxisRange(int64_t begin, int64_t end);
// The dimensions counted from the start, in the order given; all of them if there are none. Fails
// if one is named twice.
Ints DistinctAxes(Ints axes, int rank);

// Each element's place along an axis, lined up with a tensor of this shape.
Expr PlaceAlong(const Shape& shape, int axis);
// A view, with dimension `source` at `destination`. Both may count from the end.
Part Moved(Composer& op, const Part& part, int64_t source, int64_t destination);

// A shape may depend only on integers, so floats pass to an inner operator as their bits.
// RealValues reads them there.
Part BitsOf(Composer& op, const Part& part);
std::vector<double> RealValues(const OpContext& op, int index);

}  // namespace doppio
