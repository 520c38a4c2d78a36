// Tensors that are given whole, and evenly spaced numbers.

#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

#include "doppio/core/tensor/mapped.h"

namespace doppio {
namespace {

Tensor GivenTensor(const OpContext& op) {
  const Tensor& tensor = op.arg<Tensor>("value");
  return tensor.Cast(DTypeArgOr(op, tensor.dtype(), kUnquantizedTypes));
}

Schema Given(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Output("Y")
      .RequiredArg("value", {ArgumentKind::kTensor}, "The tensor, of any dtype.")
      .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString},
                   "As Cast's `to`. If absent, that of the value.");
}

constexpr double kMostElements = 0x1p56;

// The start, the stop and the step, from Range's inputs.
template <class T, class Read>
std::array<T, 3> RangeBounds(const OpContext& op, const Read& read) {
  std::array<T, 3> bounds = {0, 0, 1};
  for (int i = 0; i < op.num_inputs(); ++i) bounds[op.num_inputs() == 1 ? 1 : i] = read(i)[0];
  Require(bounds[2] != 0, "the step is 0");
  return bounds;
}

Exprs RealRange(const OpContext& op, const Exprs&) {
  const auto [start, stop, step] =
      RangeBounds<double>(op, [&](int i) { return RealValues(op, i); });
  const bool is_wide = op.input(0).dtype == DType::kInt64;
  const double span = is_wide ? stop - start : static_cast<float>(stop - start);
  const double count = std::ceil(span / step);
  Require(count <= kMostElements, "from ", start, " to ", stop, " there are too many steps of ",
          step);
  const Expr steps = Cast(Position({static_cast<int64_t>(std::max(count, 0.0))}), DType::kFloat64);
  return {Cast(steps * step + start, is_wide ? DType::kFloat64 : DType::kFloat32)};
}

Part RangeOfIntegers(Composer& op) {
  const auto [start, stop, step] =
      RangeBounds<int64_t>(op, [&](int i) { return op.input_values(i); });
  uint64_t count = 0;
  if (step > 0 ? start < stop : start > stop) {
    const auto magnitude = [step](uint64_t difference) {
      return step > 0 ? difference : -difference;
    };
    count = (magnitude(static_cast<uint64_t>(stop) - start) - 1) / magnitude(step) + 1;
  }
  Require(static_cast<double>(count) <= kMostElements, "from ", start, " to ", stop,
          " there are too many steps of ", step);
  const Expr numbers = Position({static_cast<int64_t>(count)}) * step + start;
  return op.Compute({}, [&](const Exprs&) { return Cast(numbers, op.input(0).dtype); });
}

Parts Range(Composer& op) {
  for (int i = 0; i < op.num_inputs(); ++i) {
    Require(op.input(i).size() == 1 && op.input(i).dtype == op.input(0).dtype,
            "the inputs must have one element each, and one dtype");
  }
  if (kIntegerTypes.contains(op.input(0).dtype)) return {RangeOfIntegers(op)};
  Parts bits;
  for (int i = 0; i < op.num_inputs(); ++i) bits.push_back(BitsOf(op, op.input_part(i)));
  return {op.Add("_RealRange", bits)};
}

}  // namespace

DOPPIO_OPERATORS(constants, registry) {
  registry.Add(Given("Constant", "A given tensor. Arithmetic on shapes that reads it folds away.")
                   .Expression([](const OpContext& op, const Exprs&) {
                     return Exprs{Constant(GivenTensor(op))};
                   }));
  registry.Add(Given("SharedConstant",
                     "A given tensor, for an init net: on the CPU the blob shares the argument's "
                     "memory, so that a weight is held once.")
                   .Dynamic());
  for (const DeviceType device : {DeviceType::kCpu, DeviceType::kCuda}) {
    registry.AddDynamicKernel("SharedConstant", device, [](DynamicCall& call) {
      call.SetOutput(0, GivenTensor(call).To(call.device()));
      ReleasePages(call.arg<Tensor>("value"));
    });
  }

  constexpr DTypeSet kTypes = kIntegerTypes | DTypeSet{DType::kFloat32, DType::kFloat64};
  registry.Add(Schema("Range")
                   .Doc("start, start + step, and so on, up to but without stop.")
                   .Input("start", kTypes, "One element. If it is the only input, it is the stop.")
                   .OptionalInput("stop", kTypes, "One element, of the same dtype.")
                   .OptionalInput("step", kTypes, "Likewise; 1 if absent.")
                   .Output("Y")
                   .Composite(Range));
  registry.Add(Schema("_RealRange")
                   .Doc("Range, given the bits of floats.")
                   .InputList("bits", kIntegerTypes)
                   .Output("Y")
                   .Expression(RealRange));
}

}  // namespace doppio
