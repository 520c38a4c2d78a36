// A plug-in as it was written for version 0.1, with an operator of each form.

#include <algorithm>
#include <numeric>

#include "doppio/core/registry.h"

using namespace doppio;

namespace {

Schema OneToOne(const char* type) {
  return Schema(type).Doc("Old.").Input("X", kFloatTypes).Output("Y");
}

Kernel PrepareRunningSum(KernelSetup& setup) {
  return [size = setup.input(0).size()](const KernelCall& call) {
    std::partial_sum(call.input<float>(0), call.input<float>(0) + size, call.output<float>(0));
  };
}

void RunningSumBackward(Backward& b) {
  const Strings steps = {b.Temporary(), b.Temporary()};
  b.Add("OldReverse", {b.output_gradient(0)}, {steps[0]});
  b.Add("OldRunningSum", {steps[0]}, {steps[1]});
  b.Add("OldReverse", {steps[1]}, {b.input_gradient(0)});
}

void Positives(DynamicCall& call) {
  Floats values = call.input_tensor(0).ToVector<float>();
  std::erase_if(values, [](float value) { return value <= 0; });
  call.SetOutput(0, Tensor::From({std::ssize(values)}, values));
}

void Register(Registry& registry) {
  registry.Add(OneToOne("OldCap")
                   .Arg("at", 1.0F, "The cap.")
                   .Pointwise([](const OpContext& op, const Exprs& in) {
                     return Exprs{Where(in[0] > op.arg<float>("at"), op.arg<float>("at"), in[0])};
                   }));
  registry.Add(OneToOne("OldReverse").Views([](const OpContext& op, const Strides& strides) {
    return std::vector<TensorView>{
        {op.input(0), {-strides[0]}, (op.input(0).size() - 1) * strides[0]}};
  }));
  registry.Add(OneToOne("OldRunningSum")
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; })
                   .InPlace(0, 0)
                   .Gradient(RunningSumBackward));
  registry.AddKernel("OldRunningSum", DeviceType::kCpu, PrepareRunningSum);
  registry.Add(OneToOne("OldHead")
                   .Composite([](Composer& op) {
                     return Parts{op.Slice(op.Add("OldRunningSum", {op.input_part(0)}), 0, 0, 3)};
                   })
                   .Gradient(Differentiate));
  registry.Add(OneToOne("OldPositives").Dynamic());
  registry.AddDynamicKernel("OldPositives", DeviceType::kCpu, Positives);
}

}  // namespace

DOPPIO_PLUGIN(Register)
