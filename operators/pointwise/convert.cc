// Operators that keep each element's value, in another dtype or another place.

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {

DOPPIO_OPERATORS(convert, registry) {
  registry.Add(
      Unary("Cast", kUnquantizedTypes,
            "X in another dtype. A float result is rounded to nearest, and integers wrap. A float "
            "becomes an integer by truncation: it saturates at the range of int64 or, for a "
            "narrower result, of int32, and NaN gives 0. Anything but zero is true.",
            [](const OpContext& op, const Expr& x) {
              return Cast(x, DTypeArg(op, "to", kUnquantizedTypes));
            })
          .RequiredArg("to", {ArgumentKind::kInt, ArgumentKind::kString},
                       "A number of TensorProto.DataType, or a name such as `float16`.")
          .IgnoredArgs({"from_type"}));
  registry.Add(Unary("FloatToHalf", kFloatTypes, "X as float16, rounded to nearest.",
                     [](const OpContext& op, const Expr& x) {
                       return Cast(
                           op.arg<bool>("clip") ? Clamp(x, -kHighestFloat16, kHighestFloat16) : x,
                           DType::kFloat16);
                     })
                   .Arg("clip", false, "Saturate at 65504 rather than overflow to infinity."));
  registry.Add(Unary("HalfToFloat", kHalfTypes, "X as float32.", Widen));

  registry.Add(Schema("Widen")
                   .Doc("X as float32 if it is a half, else X itself.")
                   .Input("X", kUnquantizedTypes)
                   .Output("Y")
                   .Composite([](Composer& op) {
                     const Part x = op.input_part(0);
                     const auto widen = [&] { return CastPart(op, x, Widened(x.dtype())); };
                     return Parts{op.is_weight(x) ? op.Derive(widen) : widen()};
                   })
                   .Gradient(Differentiate));

  const auto identity = [](const char* type, const char* doc) {
    return Unary(type, kAllTypes, doc, [](const Expr& x) { return x; });
  };
  registry.Add(identity("Copy", "A copy of X."));
  registry.Add(identity("StopGradient", "X. No gradient passes it.").Gradient(ZeroGradient));
  registry.Add(identity("CopyFromCPUInput", "A copy of X on the operator's device."));
  registry.Add(identity("CopyCPUToGPU",
                        "A copy of X on the GPU. A net does not need it: the runtime inserts "
                        "the copies between devices.")
                   .RunsOn(DeviceType::kCuda));
  for (const char* type : {"CopyGPUToCPU", "EnsureCPUOutput"}) {
    registry.Add(identity(type, "A copy of X on the CPU.").RunsOn(DeviceType::kCpu));
  }
}

}  // namespace doppio
