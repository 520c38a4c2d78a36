// Another kernel for a built-in operator: a rough Tanh, which a net asks for with `engine: "PADE"`.

#include <algorithm>

#include "operators.h"

using namespace doppio;

static Kernel PreparePadeTanh(KernelSetup& setup) {
  Require(setup.input(0).dtype == DType::kFloat32, "the PADE engine takes float32; add a Cast");
  return [size = setup.input(0).size()](const KernelCall& call) {
    for (int64_t i = 0; i < size; ++i) {
      const float x = std::clamp(call.input<float>(0)[i], -3.0F, 3.0F);
      call.output<float>(0)[i] = x * (27 + x * x) / (27 + 9 * x * x);
    }
  };
}

void RegisterPadeTanh(Registry& registry) {
  registry.AddKernel("Tanh", DeviceType::kCpu, PreparePadeTanh, "PADE");
}
