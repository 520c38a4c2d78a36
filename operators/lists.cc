#include "doppio/operators/lists.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace doppio {

Ints ListInputOrArg(const OpContext& op, int index, std::string_view name) {
  if (index >= op.num_inputs() || op.input(index).size() == 0)
    return op.has_arg(name) ? op.arg<Ints>(name) : Ints{};
  Require(!op.has_arg(name), "give `", name, "` as an input or as an argument, not as both");
  return op.input_values(index);
}

int64_t IntInputOrArg(const OpContext& op, int index, std::string_view name) {
  if (index >= op.num_inputs()) return op.arg<int64_t>(name);
  Require(op.input(index).size() == 1, "`", name, "` is ", op.input(index),
          ", and must have one element");
  return op.input_values(index)[0];
}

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

Part BitsOf(Composer& op, const Part& part) {
  Require(SizeOf(part.dtype()) >= 4, "a shape cannot depend on ", part.dtype(), "; Cast it first");
  const DType bits = SizeOf(part.dtype()) == 4 ? DType::kInt32 : DType::kInt64;
  return op.View(part, {bits, part.shape()}, part.strides, 0);
}

std::vector<double> RealValues(const OpContext& op, int index) {
  std::vector<double> values;
  for (const int64_t bits : op.input_values(index)) {
    values.push_back(op.input(index).dtype == DType::kInt64
                         ? std::bit_cast<double>(bits)
                         : std::bit_cast<float>(static_cast<int32_t>(bits)));
  }
  return values;
}

}  // namespace doppio
