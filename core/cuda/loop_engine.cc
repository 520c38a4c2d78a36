#include "doppio/core/cuda/loop_engine.h"

#include <array>
#include <utility>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/core/cuda/compiler.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/core/loop/stages.h"

namespace doppio::cuda {

cudaKernel_t LoopEngine::Load(const std::string& source) {
  std::unique_lock table_lock(mutex_);
  Entry& entry = loaded_[source];
  table_lock.unlock();

  const std::lock_guard lock(entry.mutex);
  if (entry.kernel != nullptr) return entry.kernel;
  const std::string cubin =
      Compile(StrCat(Prelude(), source), architecture_, DiskCache::FromEnvironment());
  constexpr std::string_view kLoad = "load a generated GPU kernel";
  cudaLibrary_t library = nullptr;
  Check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        kLoad);
  cudaKernel_t kernel = nullptr;
  Check(cudaLibraryGetKernel(&kernel, library, kKernelName), kLoad);
  // CUDA loads lazily. Asking about the kernel makes that happen now, and not in the first run.
  cudaFuncAttributes attributes{};
  Check(cudaFuncGetAttributes(&attributes, kernel), kLoad);
  return entry.kernel = kernel;
}

Kernel LoopEngine::Prepare(const LoopNest& nest, KernelResources& resources) {
  std::optional<GeneratedKernel> whole = GenerateKernel(nest, target_);
  if (!whole)
    return ChainStages(SplitIntoStages(nest, nest.sizes, Cuts::kBetweenPhases), resources,
                       std::bind_front(&LoopEngine::Prepare, this));
  GeneratedKernel& generated = *whole;
  if (generated.scratch_bytes > 0) resources.ReserveScratch(generated.scratch_bytes);
  if (generated.counters > 0) resources.ReserveCounters(generated.counters);
  return [kernel = Load(generated.source), parameters = std::move(generated.parameters),
          blocks = generated.blocks, threads = generated.threads, cluster = generated.cluster,
          starts_early = architecture_ >= 90,
          has_inputs = !nest.inputs.empty()](const KernelCall& call) {
    const void* const no_input = nullptr;
    std::array<const void*, 6> arguments = {has_inputs ? call.inputs : &no_input,
                                            call.outputs,
                                            parameters.data(),
                                            &call.scratch,
                                            &call.counters,
                                            &call.status};
    // A GPU that has clusters also has the first of these.
    std::array<cudaLaunchAttribute, 2> attributes = {
        {{.id = cudaLaunchAttributeProgrammaticStreamSerialization,
          .pad = {},
          .val = {.programmaticStreamSerializationAllowed = 1}},
         {.id = cudaLaunchAttributeClusterDimension,
          .pad = {},
          .val = {.clusterDim = {cluster, 1, 1}}}}};
    const cudaLaunchConfig_t launch = {
        dim3(blocks), dim3(threads),     0,
        call.stream,  attributes.data(), cluster > 1 ? 2U : starts_early ? 1U : 0U};
    Check(cudaLaunchKernelExC(&launch, kernel, const_cast<void**>(arguments.data())),
          "launch a GPU kernel");
  };
}

}  // namespace doppio::cuda
