#include "doppio/operators/common/constant_parts.h"

namespace doppio {

Part Zeros(Composer& op, const TensorSpec& spec) {
  return op.Compute({}, [&](const Exprs&) { return BroadcastTo(Cast(0, spec.dtype), spec.shape); });
}

Part ZerosView(Composer& op, DType dtype, const Shape& shape) {
  return op.Expand(Zeros(op, {dtype, {}}), shape);
}

Part ConstantPart(Composer& op, const Tensor& tensor) {
  return op.Compute({}, [&](const Exprs&) { return Constant(tensor); });
}

}  // namespace doppio
