// Sources, changes of shape, and reductions.

#include <algorithm>
#include <utility>

#include "doppio/core/expr/node.h"
#include "doppio/core/loop/loop.h"

namespace doppio {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The quantization of x, once its dimension d runs along axis `map[d]`. A quantization along a
// dimension of size 1 is one for the whole tensor.
Quantization MoveQuantization(const Expr& x, const AxisMap& map) {
  Quantization quantization = x.spec().quantization;
  if (quantization.axis >= 0) quantization.axis = map[quantization.axis];
  return quantization;
}

// Whether sign * (column - row - k) >= 0.
Expr Triangle(int64_t rows, int64_t columns, int64_t k, int64_t sign) {
  NumElements({rows, columns});
  const Affine affine = {-sign * std::clamp(k, -rows, columns), {-sign, sign}};
  return Wrap(
      MakeNode({ExprNode::Coordinates{Primitive::kMask, affine}, DType::kBool, {rows, columns}}),
      DType::kBool);
}

Expr Reduce(Reduction reduction, const Expr& x, const std::vector<int64_t>& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[CanonicalAxis(axis, x.rank())] = 1;
  if (shape == x.shape()) return x;
  if (x.spec().size() == 0) {
    Require(reduction == Reduction::kSum || NumElements(shape) == 0,
            "there is no maximum or minimum of no elements");
    return BroadcastTo(Cast(0, x.dtype()), shape);
  }
  const bool is_narrow_integer = !kFloatTypes.contains(x.dtype()) && SizeOf(x.dtype()) < 4;
  const NodePtr terms = Widened(is_narrow_integer ? Cast(x, DType::kInt32) : x);
  const NodePtr total = MakeNode({ExprNode::Reduce{reduction}, terms->dtype, shape, {terms}});
  return Wrap(is_narrow_integer ? Convert(total, x.dtype()) : total, x.dtype());
}

}  // namespace

Expr InputExpr(int index, const TensorSpec& spec) {
  return {MakeNode({ExprNode::Input{index}, StorageOf(spec.dtype), spec.shape}), spec};
}

Expr Constant(const Tensor& tensor) {
  return {MakeNode({tensor, StorageOf(tensor.dtype()), tensor.shape()}), tensor.spec()};
}

Expr Position(const Shape& shape) {
  NumElements(shape);
  const Affine affine = {0, ContiguousStrides(shape)};
  return Wrap(MakeNode({ExprNode::Coordinates{Primitive::kIndex, affine}, DType::kInt64, shape}),
              DType::kInt64);
}

Expr UpperTriangle(int64_t rows, int64_t columns, int64_t k) {
  return Triangle(rows, columns, k, 1);
}

Expr LowerTriangle(int64_t rows, int64_t columns, int64_t k) {
  return Triangle(rows, columns, k, -1);
}

Expr Reshape(const Expr& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Require(WithoutOnes(shape) == WithoutOnes(x.shape()), "an expression of shape ", x.shape(),
          " cannot take the shape ", shape, ": only sizes of 1 may be added or removed");
  const NodePtr node = Typed(x).node();
  return {MakeNode({ExprNode::Reshape{}, node->dtype, shape, {node}}),
          {x.dtype(), shape, MoveQuantization(x, ReshapeMap(IdentityMap(shape), x.shape()))}};
}

Expr BroadcastTo(const Expr& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Require(BroadcastShapes(x.shape(), shape) == shape, "the shape ", x.shape(),
          " does not broadcast to ", shape);
  AxisMap map = IdentityMap(x.shape());
  for (int& axis : map) {
    if (axis != kNoAxis) axis += static_cast<int>(shape.size()) - x.rank();
  }
  const NodePtr node = Typed(x).node();
  return {MakeNode({ExprNode::Broadcast{}, node->dtype, shape, {node}}),
          {x.dtype(), shape, MoveQuantization(x, map)}};
}

Expr ReduceSum(const Expr& x, const std::vector<int64_t>& axes) {
  RequireDType(x, kNumberTypes, "a sum");
  return Reduce(Reduction::kSum, x, axes);
}

Expr ReduceMax(const Expr& x, const std::vector<int64_t>& axes) {
  RequireDType(x, kPlainTypes, "a maximum");
  return Reduce(Reduction::kMax, x, axes);
}

Expr ReduceMin(const Expr& x, const std::vector<int64_t>& axes) {
  RequireDType(x, kPlainTypes, "a minimum");
  return Reduce(Reduction::kMin, x, axes);
}

}  // namespace doppio
