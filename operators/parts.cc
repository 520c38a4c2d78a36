#include "doppio/operators/parts.h"

#include <algorithm>

#include "doppio/operators/lists.h"

namespace doppio {
namespace {

Ints AllAxes(const Part& part) {
  Require(part.rank() >= 2, "the input is ", part.spec, ", and needs a batch and channels");
  return AxisRange(0, part.rank());
}

}  // namespace

Parts InputParts(Composer& op) {
  Parts inputs;
  for (int i = 0; i < op.num_inputs(); ++i) inputs.push_back(op.input_part(i));
  return inputs;
}

Part Zeros(Composer& op, const TensorSpec& spec) {
  return op.Compute({}, [&](const Exprs&) { return BroadcastTo(Cast(0, spec.dtype), spec.shape); });
}

Part ZerosView(Composer& op, DType dtype, const Shape& shape) {
  return op.Expand(Zeros(op, {dtype, {}}), shape);
}

Part ConstantPart(Composer& op, const Tensor& tensor) {
  return op.Compute({}, [&](const Exprs&) { return Constant(tensor); });
}

Part CastPart(Composer& op, const Part& part, DType dtype) {
  if (part.dtype() == dtype) return part;
  return op.Compute({part}, [&](const Exprs& in) { return Cast(in[0], dtype); });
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

int ChannelAxis(const OpContext& op) {
  const TensorSpec& x = op.input(0);
  Require(x.rank() >= 2, "the input is ", x, ", and needs a batch and channels");
  return IsChannelsLast(op) ? x.rank() - 1 : 1;
}

Part ToChannelsLast(Composer& op, const Part& part) {
  Ints axes = AllAxes(part);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return op.Transpose(part, axes);
}

Part ToChannelsFirst(Composer& op, const Part& part) {
  Ints axes = AllAxes(part);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return op.Transpose(part, axes);
}

Parts InStoredOrder(Composer& op,
                    const std::function<Parts(const Part& x, int channel_axis)>& function) {
  const int axis = ChannelAxis(op);
  const Part x = op.input_part(0);
  if (axis != 1 || x.is_contiguous() || x.strides[1] != 1) return function(x, axis);
  Parts results = function(ToChannelsLast(op, x), x.rank() - 1);
  for (Part& result : results) result = ToChannelsFirst(op, result);
  return results;
}

}  // namespace doppio
