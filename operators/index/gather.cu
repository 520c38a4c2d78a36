#include <algorithm>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/index/gather.h"

namespace doppio {
namespace cuda {
namespace {

// The grid's x and the block's y run over slices; the other two, over the words of a slice.
template <class Word>
__global__ void GatherSlices(GatherProblem problem, const Word* __restrict__ data, Indices indices,
                             Word* __restrict__ out, int32_t* status) {
  const int64_t words = problem.slice_bytes / static_cast<int64_t>(sizeof(Word));
  for (int64_t slice = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
       slice < problem.batches * problem.count; slice += int64_t{gridDim.x} * blockDim.y) {
    const int64_t batch = problem.batches == 1 ? 0 : slice / problem.count;
    const int64_t source =
        problem.Source(indices[batch * problem.indices_per_batch + slice - batch * problem.count]);
    if (source < 0) {
      *status = problem.fault;
      continue;
    }
    const Word* from = data + (batch * problem.size + source) * words;
    for (int64_t word = int64_t{blockIdx.y} * blockDim.x + threadIdx.x; word < words;
         word += int64_t{gridDim.y} * blockDim.x) {
      out[slice * words + word] = from[word];
    }
  }
}

template <class Word>
Kernel GatherIn(const GatherProblem& problem) {
  constexpr int64_t kWordsPerThread = 2;
  constexpr unsigned kTallestGrid = 65535;
  const int64_t threads =
      DivideUp(problem.slice_bytes / static_cast<int64_t>(sizeof(Word)), kWordsPerThread);
  const unsigned across = ThreadsFor(threads, kBlock);
  const dim3 block(across, kBlock / across);
  const dim3 grid(BlocksFor(problem.batches * problem.count, block.y),
                  std::min(BlocksFor(threads, across), kTallestGrid));
  return [=](const KernelCall& call) {
    GatherSlices<<<grid, block, 0, call.stream>>>(problem, static_cast<const Word*>(call.inputs[0]),
                                                  Indices{call.inputs[1], problem.has_wide_indices},
                                                  static_cast<Word*>(call.outputs[0]), call.status);
    CheckLaunch();
  };
}

Kernel PrepareGather(KernelSetup& setup) {
  const GatherProblem problem = PlanGather(setup);
  const size_t sizes = static_cast<size_t>(problem.slice_bytes) | setup.alignment();
  if (sizes % 16 == 0) return GatherIn<uint4>(problem);
  if (sizes % 8 == 0) return GatherIn<uint64_t>(problem);
  if (sizes % 4 == 0) return GatherIn<uint32_t>(problem);
  return sizes % 2 == 0 ? GatherIn<uint16_t>(problem) : GatherIn<uint8_t>(problem);
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(gather, registry) {
  registry.AddKernel("Gather", DeviceType::kCuda, cuda::PrepareGather);
}

}  // namespace doppio
