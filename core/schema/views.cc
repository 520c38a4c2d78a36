#include "doppio/core/schema/views.h"

#include <algorithm>
#include <numeric>

namespace doppio {
namespace {

// The axis of `shape` that holds the same slices as `axis` of `spec` does.
int AxisAfterReshape(const TensorSpec& spec, int axis, const Shape& shape) {
  if (spec.shape[axis] == 1) return -1;
  const int64_t outer = NumElements({spec.shape.begin(), spec.shape.begin() + axis});
  int64_t before = 1;
  for (int d = 0; d < std::ssize(shape); before *= shape[d++]) {
    if (before == outer && shape[d] == spec.shape[axis]) return d;
  }
  Fail("the shape ", shape, " breaks up the axis along which ", spec, " has its scales");
}

}  // namespace

TensorView Transposed(const TensorView& view, const Ints& axes) {
  Ints all(view.spec.rank());
  std::iota(all.begin(), all.end(), 0);
  Require(std::ranges::is_permutation(axes, all), "`axes` is ", axes,
          ", and must name each of the input's ", all.size(), " dimensions once");
  TensorView result = view;
  for (int i = 0; i < view.spec.rank(); ++i) {
    result.spec.shape[i] = view.spec.shape[axes[i]];
    result.strides[i] = view.strides[axes[i]];
    if (axes[i] == view.spec.quantization.axis) result.spec.quantization.axis = i;
  }
  return result;
}

TensorView Sliced(TensorView view, int axis, int64_t begin, int64_t size, int64_t step) {
  const int64_t whole = view.spec.shape.at(axis);
  const int64_t last = begin + (size - 1) * step;
  Require(size == 0 || (size > 0 && std::min(begin, last) >= 0 && std::max(begin, last) < whole),
          "a slice of ", size, " from ", begin, " is outside a dimension of size ", whole);
  view.spec.shape[axis] = size;
  if (view.spec.size() > 0) view.offset += begin * view.strides[axis];
  if (size > 1) view.strides[axis] *= step;
  if (Quantization& quantization = view.spec.quantization; quantization.axis == axis) {
    Quantization sliced = {.axis = axis};
    for (int64_t i = 0; i < size; ++i) {
      sliced.scales.push_back(quantization.scales[begin + i * step]);
      sliced.zero_points.push_back(quantization.zero_points[begin + i * step]);
    }
    quantization = sliced;
  }
  return view;
}

TensorView Expanded(const TensorView& view, const Shape& shape) {
  Require(BroadcastShapes(view.spec.shape, shape) == shape, "the shape ", view.spec.shape,
          " does not broadcast to ", shape);
  TensorView result = {
      {view.spec.dtype, shape, view.spec.quantization}, Strides(shape.size()), view.offset};
  const int added = result.spec.rank() - view.spec.rank();
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.spec.shape[d] != 1) result.strides[d + added] = view.strides[d];
  }
  int& axis = result.spec.quantization.axis;
  if (axis >= 0) axis = view.spec.shape[axis] == 1 ? -1 : axis + added;
  return result;
}

std::optional<TensorView> Reshaped(const TensorView& view, const Shape& shape) {
  const TensorSpec& spec = view.spec;
  Require(NumElements(shape) == spec.size(), "the ", spec.size(), " elements of the shape ",
          spec.shape, " do not fill the shape ", shape);
  TensorView result = {
      {spec.dtype, shape, spec.quantization}, ContiguousStrides(shape), view.offset};
  if (int& axis = result.spec.quantization.axis; axis >= 0)
    axis = AxisAfterReshape(spec, axis, shape);
  if (IsContiguous(spec.shape, view.strides)) return result;

  // From the inside out, each new dimension is cut from a run of evenly spaced elements.
  int old = spec.rank();
  int64_t run = 1;
  int64_t stride = 0;
  for (int d = result.spec.rank(); d-- > 0;) {
    while (run % shape[d] != 0) {
      if (spec.shape[--old] == 1) continue;
      if (run == 1) stride = view.strides[old];
      if (view.strides[old] != stride * run) return std::nullopt;
      run *= spec.shape[old];
    }
    result.strides[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  return result;
}

}  // namespace doppio
