#include "doppio/operators/common/dimensions.h"

#include <algorithm>
#include <numeric>

namespace doppio {

Ints AxisRange(int64_t begin, int64_t end) {
  Ints axes(std::max<int64_t>(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Ints DistinctAxes(Ints axes, int rank) {
  if (axes.empty()) axes = AxisRange(0, rank);
  for (int64_t& axis : axes) axis = CanonicalAxis(axis, rank);
  for (const int64_t axis : axes)
    Require(std::ranges::count(axes, axis) == 1, "dimension ", axis, " is named twice");
  return axes;
}

Expr PlaceAlong(const Shape& shape, int axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return Position(line);
}

Part Moved(Composer& op, const Part& part, int64_t source, int64_t destination) {
  Ints axes = AxisRange(0, part.rank());
  const int from = CanonicalAxis(source, part.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + CanonicalAxis(destination, part.rank()), from);
  return op.Transpose(part, axes);
}

}  // namespace doppio
