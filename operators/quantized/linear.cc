// Quantization whose scales and zero points are tensors, and whose integers are plain ones.

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/expr/node.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

// A scale or a zero point, in a shape that broadcasts against X.
Part LinedUp(Composer& op, int index) {
  Part part = op.input_part(index);
  if (part.spec.size() == 1) return op.Reshape(part, {});
  const Shape& shape = op.input(0).shape;
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), std::ssize(shape));
  const int64_t block = op.arg<int>("block_size");
  if (block == 0 && part.rank() == op.input(0).rank() && part.rank() > 1 &&
      BroadcastShapes(part.shape(), shape) == shape) {
    return part;
  }
  Shape wanted = block > 0 ? shape : Shape{shape[axis]};
  if (block > 0) wanted[axis] = DivideUp(shape[axis], block);
  Require(block >= 0 && part.shape() == wanted, "input ", index, " is ", part.spec,
          ", and must have one element or the shape ", wanted);
  if (block == 0) {
    wanted.resize(shape.size() - axis, 1);
    return op.Reshape(part, wanted);
  }
  const Part blocks = op.Compute({}, [&](const Exprs&) { return Position({shape[axis]}) / block; });
  return op.Add("Gather", {part, blocks}, {{"axis", axis}});
}

Parts Operands(Composer& op) {
  Parts parts = {op.input_part(0)};
  for (int i = 1; i < op.num_inputs(); ++i) parts.push_back(LinedUp(op, i));
  return parts;
}

Parts QuantizeLinear(Composer& op) {
  const DType dtype =
      DTypeArgOr(op, op.num_inputs() == 3 ? op.input(2).dtype : DType::kUInt8, kIntegerTypes);
  Require(SizeOf(dtype) <= 2, "the result must have 8 or 16 bits, and would be ", dtype);
  const int bits = op.has_arg("bits") ? op.arg<int>("bits") : 8 * static_cast<int>(SizeOf(dtype));
  Require(0 < bits && bits <= 8 * static_cast<int>(SizeOf(dtype)), dtype, " does not have ", bits,
          " bits");
  const int low = IntegerRange(dtype).first < 0 ? -(1 << (bits - 1)) : 0;
  return {op.Compute(Operands(op), [&](const Exprs& in) {
    const DType real = Widened(in[1].dtype());
    const Expr quotient = Cast(in[0], real) / Cast(in[1], real);
    if (bits == 8 && SizeOf(dtype) == 1 && real == DType::kFloat32) {
      const Expr zero_point = Cast(in.size() == 3 ? in[2] : Expr(0), DType::kInt32);
      return Wrap(Apply(Primitive::kQuantize, dtype,
                        {quotient.node(), Cast(1, real).node(), zero_point.node()}),
                  dtype);
    }
    const Expr steps = Round(quotient);
    const Expr y = in.size() == 3 ? steps + Cast(in[2], real) : steps;
    return Cast(Clamp(y, low, low + (1 << bits) - 1), dtype);
  })};
}

Parts DequantizeLinear(Composer& op) {
  const auto dequantize = [&] {
    return op.Compute(Operands(op), [&](const Exprs& in) {
      const DType real = Widened(in[1].dtype());
      if (SizeOf(in[0].dtype()) == 1 && real == DType::kFloat32) {
        const Expr zero_point = Cast(in.size() == 3 ? in[2] : Expr(0), DType::kInt32);
        return Wrap(Apply(Primitive::kDequantize, real,
                          {in[0].node(), Widen(in[1]).node(), zero_point.node()}),
                    in[1].dtype());
      }
      const Expr steps = in.size() == 3 ? Cast(in[0], real) - Cast(in[2], real) : Cast(in[0], real);
      return Cast(steps * Widen(in[1]), in[1].dtype());
    });
  };
  return {op.arg<bool>("is_weight") ? op.Derive(dequantize) : dequantize()};
}

// The range holds zero, so that zero is exact.
Parts DynamicQuantize(Composer& op) {
  const Part x = op.input_part(0);
  const Parts pair = op.ComputeAll({x}, [&](const Exprs& in) {
    const Expr all = x.spec.size() == 0 ? Cast(0, DType::kFloat32) : Widen(in[0]);
    const Ints axes = AxisRange(0, all.rank());
    const Expr low = Reshape(Min(ReduceMin(all, axes), 0), {});
    const Expr high = Reshape(Max(ReduceMax(all, axes), 0), {});
    const Expr scale = Where(high == low, 1, (high - low) / 255);
    return Exprs{scale, Cast(Clamp(Round(-low / scale), 0, 255), DType::kUInt8)};
  });
  return {op.Add("QuantizeLinear", {x, pair[0], pair[1]}), pair[0], pair[1]};
}

Schema Linear(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kNumberTypes)
      .Input("scale", kFloatTypes, "One element, or one for each slice or block along `axis`.")
      .OptionalInput("zero_point", kIntegerTypes, "Likewise; 0 if absent.")
      .Output("Y")
      .Arg("axis", 1, "The dimension along which they vary.")
      .Arg("block_size", 0,
           "If not 0, they have X's shape but for `axis`, where each serves this many.");
}

}  // namespace

DOPPIO_OPERATORS(linear, registry) {
  registry.Add(
      Schema("DynamicQuantizeLinear")
          .Doc(
              "QuantizeLinear to uint8, with the scale and zero point that span zero and all of X.")
          .Input("X", kHalfTypes | DTypeSet{DType::kFloat32})
          .Output("Y")
          .Output("scale", "A float32 scalar.")
          .Output("zero_point", "A uint8 scalar.")
          .Composite(DynamicQuantize));
  registry.Add(
      Linear("QuantizeLinear",
             "round(X / scale) + zero_point, with ties to even, clamped to plain integers.")
          .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString},
                       "As Cast's `to`. If absent, that of the zero point, else uint8.")
          .OptionalArg("bits", {ArgumentKind::kInt}, "Clamp to fewer bits than the dtype has.")
          .Composite(QuantizeLinear));
  registry.Add(
      Linear("DequantizeLinear", "(X - zero_point) * scale, in the dtype of the scale.")
          .Arg("is_weight", false, "The result is kept until an input is fed or written again.")
          .Composite(DequantizeLinear));
}

}  // namespace doppio
