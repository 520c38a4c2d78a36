#include "doppio/operators/common/channels.h"

#include <algorithm>
#include <functional>
#include <string>

#include "doppio/operators/common/dimensions.h"

namespace doppio {
namespace {

Ints AllAxes(const Part& part) {
  Require(part.rank() >= 2, "the input is ", part.spec, ", and needs a batch and channels");
  return AxisRange(0, part.rank());
}

}  // namespace

bool IsChannelsLast(const OpContext& op) {
  const std::string& order = op.arg<std::string>("order");
  if (order == "NHWC" || order == "nhwc") return true;
  Require(order == "NCHW" || order == "nchw", "`order` is ", op.argument("order"),
          ", and must be NCHW or NHWC");
  return false;
}

void RequireChannelsFirst(const Operator& op) {
  Require(op.ArgumentOr<std::string>("order", "NCHW") == "NCHW",
          "it takes only the `order` NCHW; put NHWC2NCHW before it");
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
