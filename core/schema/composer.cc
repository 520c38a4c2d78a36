#include "doppio/core/composer.h"

#include <utility>

#include "doppio/core/schema/views.h"

namespace doppio {
namespace {

TensorView Whole(const Part& part) { return {part.spec, part.strides}; }

Part Take(Composer& composer, const Part& part, TensorView view) {
  return composer.View(part, std::move(view.spec), std::move(view.strides), view.offset);
}

}  // namespace

Part Composer::Compute(const Parts& inputs, const std::function<Expr(const Exprs&)>& function) {
  return ComputeAll(inputs, [&](const Exprs& in) { return Exprs{function(in)}; })[0];
}

Part Composer::Reshape(const Part& part, const Shape& shape) {
  std::optional<TensorView> view = Reshaped(Whole(part), shape);
  return view ? Take(*this, part, std::move(*view)) : Reshape(Contiguous(part), shape);
}

Part Composer::Transpose(const Part& part, const Ints& axes) {
  return Take(*this, part, Transposed(Whole(part), axes));
}

Part Composer::Slice(const Part& part, int axis, int64_t begin, int64_t size, int64_t step) {
  return Take(*this, part, Sliced(Whole(part), axis, begin, size, step));
}

Part Composer::Expand(const Part& part, const Shape& shape) {
  return Take(*this, part, Expanded(Whole(part), shape));
}

}  // namespace doppio
