// Sources, changes of shape, and reductions.

#include <algorithm>
#include <utility>

#include "doppio/core/expr/node.h"
#include "doppio/core/loop/loop.h"
#include "doppio/core/schema/views.h"

#include "doppio/core/expr/unsigned.h"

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

Expr Reduce(Primitive reduction, const Expr& x, const std::vector<int64_t>& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[CanonicalAxis(axis, x.rank())] = 1;
  if (shape == x.shape()) return x;
  if (x.spec().size() == 0) {
    Require(reduction == Primitive::kRowSum || NumElements(shape) == 0,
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
  const NodePtr node = Typed(x).node();
  if (WithoutOnes(shape) != WithoutOnes(x.shape())) {
    TensorSpec spec = Reshaped({x.spec(), ContiguousStrides(x.shape())}, shape).value().spec;
    return {MakeNode({ExprNode::Regroup{}, node->dtype, shape, {node}}), std::move(spec)};
  }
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

Expr Transpose(const Expr& x, const std::vector<int64_t>& axes) {
  std::vector<int64_t> order = axes;
  for (int64_t& axis : order) axis = CanonicalAxis(axis, x.rank());
  TensorSpec spec = Transposed({x.spec(), Strides(x.rank())}, order).spec;
  const NodePtr node = Typed(x).node();
  NodePtr turned =
      MakeNode({ExprNode::Transpose{std::move(order)}, node->dtype, spec.shape, {node}});
  return {std::move(turned), std::move(spec)};
}

Expr ReduceMean(const Expr& x, const std::vector<int64_t>& axes) {
  const bool is_integer = kIntegerTypes.contains(x.dtype());
  const Expr sum = ReduceSum(is_integer ? Cast(x, DType::kInt64) : x, axes);
  const Expr mean = sum / (x.spec().size() == 0 ? 1 : x.spec().size() / sum.spec().size());
  return is_integer ? Cast(mean, x.dtype()) : mean;
}

Expr ReduceSum(const Expr& x, const std::vector<int64_t>& axes) {
  if (IsWideUnsigned(x))
    return Reinterpret(ReduceSum(Reinterpret(x, StorageOf(x.dtype())), axes), x.dtype());
  RequireDType(x, kNumberTypes, "a sum");
  return Reduce(Primitive::kRowSum, x, axes);
}

Expr ReduceMax(const Expr& x, const std::vector<int64_t>& axes) {
  if (IsWideUnsigned(x)) return FromSignedOrder(ReduceMax(InSignedOrder(x), axes), x.dtype());
  RequireDType(x, kPlainTypes, "a maximum");
  return Reduce(Primitive::kRowMax, x, axes);
}

Expr ReduceMin(const Expr& x, const std::vector<int64_t>& axes) {
  if (IsWideUnsigned(x)) return FromSignedOrder(ReduceMin(InSignedOrder(x), axes), x.dtype());
  RequireDType(x, kPlainTypes, "a minimum");
  return Reduce(Primitive::kRowMin, x, axes);
}

}  // namespace doppio
