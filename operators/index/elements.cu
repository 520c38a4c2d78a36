#include <cstdint>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/index/elements.h"

namespace doppio {
namespace cuda {
namespace {

// With `order`, updates of one row are adjacent, and the first one's thread applies them all.
template <class T>
__global__ void ScatterRows(ScatterProblem problem, const int64_t* rows, const T* updates,
                            const int64_t* order, T* y) {
  for (int64_t item = FirstItem(); item < problem.count * problem.width; item += ItemsPerGrid()) {
    int64_t i = item / problem.width;
    const int64_t column = item - i * problem.width;
    const int64_t row = rows[order != nullptr ? order[i] : i];
    if (row < 0 || row >= problem.rows) continue;  // An earlier step has reported it.
    T& element = y[row * problem.width + column];
    if (order == nullptr) {
      element = updates[item];
    } else if (i == 0 || rows[order[i - 1]] != row) {
      for (; i < problem.count && rows[order[i]] == row; ++i)
        element = problem.Combine(element, updates[order[i] * problem.width + column]);
    }
  }
}

template <class T>
Kernel ScatterOf(const KernelSetup& setup) {
  return [problem = ScatterProblem(setup), bytes = setup.input(0).bytes(),
          is_ordered = setup.num_inputs() == 4](const KernelCall& call) {
    if (call.outputs[0] != call.inputs[0]) {
      Check(cudaMemcpyAsync(call.outputs[0], call.inputs[0], bytes, cudaMemcpyDeviceToDevice,
                            call.stream),
            "copy a tensor");
    }
    ScatterRows<<<BlocksFor(problem.count * problem.width, kBlock), kBlock, 0, call.stream>>>(
        problem, call.input<int64_t>(1), static_cast<const T*>(call.inputs[2]),
        is_ordered ? call.input<int64_t>(3) : nullptr, static_cast<T*>(call.outputs[0]));
    CheckLaunch();
  };
}

Kernel PrepareScatter(KernelSetup& setup) {
  return PrepareScatterFor(setup,
                           [&](auto element) { return ScatterOf<decltype(element)>(setup); });
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(elements, registry) {
  registry.AddKernel("_ScatterRows", DeviceType::kCuda, cuda::PrepareScatter);
}

}  // namespace doppio
