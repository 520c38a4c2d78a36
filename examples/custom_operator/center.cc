// An operator with a schema and a kernel for each device. The CUDA kernel is in center.cu.

#include <algorithm>
#include <numeric>

#include "operators.h"

using namespace doppio;

static Kernel PrepareCenter(KernelSetup& setup) {
  const int64_t size = setup.input(0).size();
  return [size](const KernelCall& call) {
    const float* x = call.input<float>(0);
    const auto mean = static_cast<float>(std::accumulate(x, x + size, 0.0) / size);
    std::transform(x, x + size, call.output<float>(0), [mean](float v) { return v - mean; });
  };
}

static void CenterBackward(Backward& b) {
  b.Add("Center", {b.output_gradient(0)}, {b.input_gradient(0)});
}

void RegisterCenter(Registry& registry) {
  registry.Add(Schema("Center")
                   .Doc("X less the mean of all its elements.")
                   .Input("X", {DType::kFloat32})
                   .Output("Y")
                   .InPlace(0, 0)
                   .Gradient(CenterBackward)
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("Center", DeviceType::kCpu, PrepareCenter);
}
