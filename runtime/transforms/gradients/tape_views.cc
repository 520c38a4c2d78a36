// Any view is taken as a reshape, slices, a transpose and a broadcast, each of which is easy to
// undo.

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/loop/layout.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/runtime/transforms/gradients/tape.h"

namespace doppio {
namespace {

// What a view takes along one axis, once its contiguous source has a suitable shape.
struct Run {
  int64_t whole;
  int64_t begin;
  int64_t size = 1;
  int64_t step = 1;
};

// The dimensions along which the view moves, outermost in memory first.
Ints MovingDimensions(const TensorView& view) {
  Ints dimensions;
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.spec.shape[d] > 1 && view.strides[d] != 0) dimensions.push_back(d);
  }
  std::ranges::stable_sort(dimensions, {}, [&](int64_t d) { return -std::abs(view.strides[d]); });
  return dimensions;
}

// A run for each of those, and perhaps a last one of a single element. Nothing if the view's
// elements overlap or form no box.
std::optional<std::vector<Run>> Runs(int64_t span, const TensorView& view, const Ints& dimensions) {
  std::vector<Run> runs;
  for (const int64_t d : dimensions) {
    const int64_t unit = std::gcd(span, view.strides[d]);
    const Run& run = runs.emplace_back(
        Run{span / unit, view.offset % span / unit, view.spec.shape[d], view.strides[d] / unit});
    const int64_t last = run.begin + (run.size - 1) * run.step;
    if (last < 0 || last >= run.whole) return std::nullopt;
    span = unit;
  }
  if (span > 1) runs.push_back({span, view.offset % span});
  return runs;
}

Part ZerosAround(Composer& op, const Part& part, int axis, int64_t before, int64_t after) {
  const auto zeros = [&](int64_t count) {
    Shape shape = part.shape();
    shape[axis] = count;
    return ZerosView(op, part.dtype(), shape);
  };
  Parts parts = {part};
  if (before > 0) parts.insert(parts.begin(), zeros(before));
  if (after > 0) parts.push_back(zeros(after));
  return parts.size() == 1 ? part : op.Concat(parts, axis);
}

// The part in the places that the run takes, and zeros elsewhere.
Part Unslice(Composer& op, Part part, int axis, Run run) {
  if (run.step < 0) {
    part = op.Slice(part, axis, run.size - 1, run.size, -1);
    run.begin += (run.size - 1) * run.step;
    run.step = -run.step;
  }
  const int64_t extent = (run.size - 1) * run.step + 1;
  if (run.step > 1) {
    Shape spread = part.shape();
    Shape apart = spread;
    spread[axis] *= run.step;
    apart.insert(apart.begin() + axis + 1, 1);
    part = ZerosAround(op, op.Reshape(part, apart), axis + 1, 0, run.step - 1);
    part = op.Slice(op.Reshape(part, spread), axis, 0, extent);
  }
  return ZerosAround(op, part, axis, run.begin, run.whole - run.begin - extent);
}

Ints SortingOrder(const Ints& keys) {
  Ints order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return keys[i]; });
  return order;
}

}  // namespace

Part Tape::View(const Part& part, TensorSpec spec, Strides strides, int64_t offset) {
  if (!IsActive(part) || spec.dtype != part.dtype() || spec.size() == 0) {
    const Part real = IsActive(part) ? op_.Contiguous(Real(part)) : Real(part);
    return Track(op_.View(real, std::move(spec), std::move(strides), offset), false);
  }
  const TensorView view = {std::move(spec), std::move(strides), offset};
  CheckView(part.spec, part.strides, view);
  const Ints dimensions = MovingDimensions(view);
  const std::optional<std::vector<Run>> runs = Runs(part.spec.size(), view, dimensions);
  if (!runs) return Gathered(part, view);

  Shape wholes;
  for (const Run& run : *runs) wholes.push_back(run.whole);
  Part x = WithShape(part, wholes);
  for (int axis = 0; axis < std::ssize(*runs); ++axis) {
    const Run run = (*runs)[axis];
    if (run.size == run.whole && run.step == 1) continue;
    x = Linear(x, op_.Slice(Real(x), axis, run.begin, run.size, run.step),
               [=, this](const Part& gradient) { return Unslice(op_, gradient, axis, run); });
  }
  x = WithShape(x, {x.shape().begin(), x.shape().begin() + std::ssize(dimensions)});
  const Ints axes = SortingOrder(dimensions);
  x = Linear(x, op_.Transpose(Real(x), axes), [=, this](const Part& gradient) {
    return op_.Transpose(gradient, SortingOrder(axes));
  });

  Shape once(view.spec.rank(), 1);
  for (const int64_t d : dimensions) once[d] = view.spec.shape[d];
  x = WithShape(x, once);
  if (once == view.spec.shape) return x;
  return Linear(x, op_.Expand(Real(x), view.spec.shape),
                [this, like = Real(x)](const Part& gradient) {
                  return op_.Add("SumReduceLike", {gradient, like});
                });
}

Part Tape::WithShape(const Part& part, const Shape& shape) {
  if (shape == part.shape()) return part;
  return Linear(
      part, op_.Reshape(Real(part), shape),
      [this, old = part.shape()](const Part& gradient) { return op_.Reshape(gradient, old); });
}

Part Tape::Gathered(const Part& part, const TensorView& view) {
  const Part places = Compute({}, [&](const Exprs&) {
    Expr place = Cast(view.offset, DType::kInt64);
    for (int d = 0; d < view.spec.rank(); ++d) {
      Shape line(view.spec.rank(), 1);
      line[d] = view.spec.shape[d];
      place = place + Position(line) * view.strides[d];
    }
    return place;
  });
  return Add("Gather", {WithShape(part, {part.spec.size()}), places});
}

}  // namespace doppio
