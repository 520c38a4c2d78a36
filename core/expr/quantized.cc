#include <utility>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

// One of a tensor's quantization parameters, shaped to broadcast against it.
template <class T>
Expr Parameter(const std::vector<T>& values, const TensorSpec& spec) {
  const int axis = spec.quantization.axis;
  if (axis < 0) return Cast(values[0], DTypeOf<T>());
  Shape shape(spec.rank() - axis, 1);
  shape[0] = spec.shape[axis];
  return Constant(Tensor::From(std::move(shape), values));
}

}  // namespace

Expr Quantize(const Expr& x, DType dtype, const Quantization& quantization) {
  RequireDType(x, kFloatTypes, "Quantize");
  Require(kQuantizedTypes.contains(dtype), dtype, " is not one of ", kQuantizedTypes);
  TensorSpec spec = {dtype, x.shape(), quantization};
  spec.Validate();

  std::vector<float> inverses = quantization.scales;
  for (float& scale : inverses) scale = 1 / scale;
  const Expr real = Cast(x, DType::kFloat32);
  const Expr inverse = Parameter(inverses, spec);
  const Expr zero_point = Parameter(quantization.zero_points, spec);
  if (dtype != DType::kQInt32) {
    return {Apply(Primitive::kQuantize, StorageOf(dtype),
                  {real.node(), inverse.node(), zero_point.node()}),
            std::move(spec)};
  }
  // float64 holds the sum exactly wherever it is in range, and the last cast saturates.
  const Expr steps = Round(real * inverse);
  const Expr is_nan = steps != Expr(steps);
  const Expr sum =
      Cast(Where(is_nan, 0, steps), DType::kFloat64) + Cast(zero_point, DType::kFloat64);
  return {Cast(sum, DType::kInt32).node(), std::move(spec)};
}

Expr Dequantize(const Expr& x) {
  const Expr integers = StoredIntegers(x);
  const Expr scale = Parameter(x.spec().quantization.scales, x.spec());
  const Expr zero_point = Parameter(x.spec().quantization.zero_points, x.spec());
  if (x.dtype() != DType::kQInt32) {
    return Wrap(
        Apply(Primitive::kDequantize, DType::kFloat32, {x.node(), scale.node(), zero_point.node()}),
        DType::kFloat32);
  }
  // The difference may not fit int32.
  const Expr steps = Cast(integers, DType::kFloat64) - Cast(zero_point, DType::kFloat64);
  return Cast(steps, DType::kFloat32) * scale;
}

Expr StoredIntegers(const Expr& x) {
  Require(kQuantizedTypes.contains(x.dtype()), x.dtype(), " is not quantized; Quantize it first");
  return Wrap(x.node(), StorageOf(x.dtype()));
}

Expr WithQuantization(const Expr& integers, const Quantization& quantization) {
  for (const DType dtype : kQuantizedTypes.members()) {
    if (StorageOf(dtype) != integers.dtype()) continue;
    TensorSpec spec = {dtype, integers.shape(), quantization};
    spec.Validate();
    return {Stored(integers), std::move(spec)};
  }
  Fail("no quantized dtype is stored as ", integers.dtype());
}

}  // namespace doppio
