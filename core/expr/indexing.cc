// Indexed loads.

#include <algorithm>

#include "doppio/core/expr.h"
#include "doppio/core/expr/node.h"

namespace doppio {

Expr TakeAtValidPlaces(const Expr& x, const std::vector<int64_t>& axes, const Exprs& indices) {
  ExprNode::Take take;
  std::vector<NodePtr> args = {Typed(x).node()};
  TensorSpec spec = x.spec();
  for (const int64_t given : axes) {
    const int axis = take.axes.emplace_back(CanonicalAxis(given, x.rank()));
    Require(std::ranges::count(take.axes, axis) == 1, "dimension ", axis, " is named twice");
    Require(axis != spec.quantization.axis,
            "cannot index the axis of the scales; Dequantize first");
    spec.shape[axis] = 1;
  }
  for (const Expr& index : indices) {
    spec.shape = BroadcastShapes(spec.shape, index.shape());
    args.push_back(index.node());
  }
  if (int& axis = spec.quantization.axis; axis >= 0)
    axis = x.shape()[axis] == 1 ? -1 : axis + spec.rank() - x.rank();
  for (const int axis : take.axes) {
    Require(x.shape()[axis] > 0 || spec.size() == 0, kIndexOutOfRange, ": dimension ", axis,
            " of the data is empty");
  }
  const DType dtype = args[0]->dtype;
  NodePtr node = MakeNode({std::move(take), dtype, spec.shape, std::move(args)});
  return {std::move(node), std::move(spec)};
}

Expr TakeAlong(const Expr& x, const std::vector<int64_t>& axes, const Exprs& indices) {
  Require(
      !axes.empty() && axes.size() <= Instruction().args.size() && axes.size() == indices.size(),
      "TakeAlong takes one to three axes, and an index for each");
  Exprs checked;
  for (size_t k = 0; k < axes.size(); ++k) {
    RequireDType(indices[k], kIntegerTypes, "an index");
    const Expr size = Typed(x.shape()[CanonicalAxis(axes[k], x.rank())]);
    checked.push_back(Wrap(Apply(Primitive::kCheckIndex, DType::kInt64,
                                 {Cast(indices[k], DType::kInt64).node(), size.node()}),
                           DType::kInt64));
  }
  return TakeAtValidPlaces(x, axes, checked);
}

}  // namespace doppio
