// A pointwise operator. It needs no kernel: it runs on both devices, and fuses.

#include "doppio/core/registry.h"

using namespace doppio;

void RegisterHuber(Registry& registry) {
  registry.Add(Schema("Huber")
                   .Doc("A loss that is quadratic up to `delta`, and linear beyond.")
                   .Input("prediction", kFloatTypes)
                   .Input("target", kFloatTypes)
                   .Output("loss")
                   .OptionalOutput("slope", "The derivative of the loss by the prediction.")
                   .Arg("delta", 1.0F, "Where the two parts meet.")
                   .Pointwise([](const OpContext& op, const Exprs& in) {
                     const float delta = op.arg<float>("delta");
                     Require(delta > 0, "`delta` is ", delta, ", and must be positive");
                     const Expr error = in[0] - in[1];
                     const Expr slope = Min(Max(error, -delta), delta);
                     return Exprs{slope * (error - slope * 0.5), slope};
                   }));
}
