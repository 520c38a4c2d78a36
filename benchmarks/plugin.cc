// LeakyRelu as a plug-in's author would write it.

#include "doppio/core/registry.h"

namespace {

void Register(doppio::Registry& registry) {
  registry.Add(doppio::Schema("CustomLeakyRelu")
                   .Input("X", doppio::kFloatTypes)
                   .Output("Y")
                   .Arg("alpha", 0.01F, "The slope below zero.")
                   .Pointwise([](const doppio::OpContext& op, const doppio::Exprs& in) {
                     return doppio::Exprs{Where(in[0] >= 0, in[0], in[0] * op.arg<float>("alpha"))};
                   }));
}

}  // namespace

DOPPIO_PLUGIN(Register)
