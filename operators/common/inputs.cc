#include "doppio/operators/common/inputs.h"

#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/operators/common/dtypes.h"

namespace doppio {

void RequireOneDType(const Exprs& inputs) {
  for (const Expr& input : inputs) {
    Require(input.dtype() == inputs[0].dtype(), "the inputs must have one dtype, and have ",
            inputs[0].dtype(), " and ", input.dtype(), "; convert one with ",
            kQuantizedTypes.contains(input.dtype()) ? "Dequantize and Quantize" : "Cast");
  }
}

void RequireOneShape(const Exprs& inputs) {
  for (const Expr& input : inputs) {
    Require(input.shape() == inputs[0].shape(), "the shapes ", inputs[0].shape(), " and ",
            input.shape(), " differ");
  }
}

Parts InputParts(Composer& op) {
  Parts inputs;
  for (int i = 0; i < op.num_inputs(); ++i) inputs.push_back(op.input_part(i));
  return inputs;
}

Part CheckedRange(Composer& op, const Part& part, int64_t highest, const std::string& cause) {
  return op.Add("_CheckRange", {CastPart(op, part, DType::kInt64)},
                {{"highest", highest}, {"cause", cause}});
}

Part InShape(Composer& op, int index, const Shape& shape) {
  Require(op.input(index).size() == NumElements(shape), "input ", index, " is ", op.input(index),
          ", and must have ", NumElements(shape), " elements");
  return op.Reshape(op.input_part(index), shape);
}

Part Coefficients(Composer& op, int index, const Shape& shape) {
  Require(op.input(index).dtype == op.input(0).dtype, "the inputs must have one dtype, and have ",
          op.input(0).dtype, " and ", op.input(index).dtype, "; convert one with Cast");
  return InShape(op, index, shape);
}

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
  const int64_t value = op.input_values(index)[0];
  Require(!op.has_arg(name) || op.arg<int64_t>(name) == value, "`", name, "` is ", value,
          " as an input, and something else as an argument; keep one");
  return value;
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
