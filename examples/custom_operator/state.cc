// An operator that remembers something from run to run.

#include "operators.h"

using namespace doppio;

void RegisterCountElements(Registry& registry) {
  registry.Add(
      Schema("CountElements")
          .Doc("How many elements this operator has been given, in all its runs.")
          .Input("X")
          .Output("total")
          .Stateful<int64_t>([](int64_t total) { return std::to_string(total); },
                             [](std::string_view saved) { return std::stoll(std::string(saved)); })
          .RunsOn(DeviceType::kCpu)
          .Shapes([](const OpContext&) { return std::vector{TensorSpec{DType::kInt64}}; }));
  registry.AddKernel("CountElements", DeviceType::kCpu, [](KernelSetup& setup) -> Kernel {
    return [total = setup.State<int64_t>(0), size = setup.input(0).size()](const KernelCall& call) {
      *total += size;
      *call.output<int64_t>(0) = *total;
    };
  });
}
