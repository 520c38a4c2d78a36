#include "doppio/core/cuda/loop_engine.h"

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/core/cuda/compiler.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/core/error.h"
#include "doppio/core/loop/stages.h"

#include "doppio/core/cuda/driver.h"

namespace doppio::cuda {
namespace {

constexpr std::string_view kLoad = "load a generated GPU kernel";
// From this one on, a GPU has clusters, and can start a kernel while the last one ends.
constexpr int kHopper = 90;

cudaError_t Unload(CUmodule module) {
  DOPPIO_DRIVER(cuModuleUnload)(module);
  return cudaSuccess;
}

struct Loaded {
  std::mutex mutex;
  Owned<CUmodule, Unload> module;
  CUfunction kernel = nullptr;
};

class LoadedKernels {
 public:
  std::shared_ptr<const Loaded> Get(const std::string& source) {
    const std::shared_ptr<Loaded> entry = EntryOf(source);
    const std::lock_guard lock(entry->mutex);
    if (entry->kernel != nullptr) return entry;
    const Card& card = CurrentCard();
    const std::string code = Compile(StrCat(Prelude(), source), card.architecture,
                                     DiskCache::FromEnvironment(), card.is_lowered);
    CUmodule module = nullptr;
    Check(DOPPIO_DRIVER(cuModuleLoadData)(&module, code.data()), kLoad);
    entry->module = Own<Unload>(module);
    Check(DOPPIO_DRIVER(cuModuleGetFunction)(&entry->kernel, module, kKernelName), kLoad);
    bytes_since_sweep_ += source.size() + code.size();
    return entry;
  }

 private:
  // Each time that so much has been loaded, the kernels that no executable holds go.
  static constexpr size_t kBudget = 32 << 20;

  std::shared_ptr<Loaded> EntryOf(const std::string& source) {
    const std::lock_guard lock(mutex_);
    auto& entries = by_gpu_[CurrentGpu()];
    if (bytes_since_sweep_ > kBudget) {
      bytes_since_sweep_ = 0;
      NewPinnedMemory(1).reset();  // It waits for the launches that are still queued.
      std::erase_if(entries, [](const auto& entry) { return entry.second.use_count() == 1; });
    }
    std::shared_ptr<Loaded>& entry = entries[source];
    if (entry == nullptr) entry = std::make_shared<Loaded>();
    return entry;
  }

  std::mutex mutex_;
  std::map<int, std::unordered_map<std::string, std::shared_ptr<Loaded>>> by_gpu_;
  std::atomic<size_t> bytes_since_sweep_ = 0;
};

}  // namespace

Kernel LoadKernel(GeneratedKernel generated, KernelResources& resources) {
  static auto* const kernels = new LoadedKernels;
  if (generated.scratch_bytes > 0) resources.ReserveScratch(generated.scratch_bytes);
  if (generated.counters > 0) resources.ReserveCounters(generated.counters);
  return [loaded = kernels->Get(generated.source), parameters = std::move(generated.parameters),
          launch = static_cast<const Launch&>(generated), has_inputs = generated.has_inputs,
          starts_early = CurrentCard().architecture >= kHopper](const KernelCall& call) {
    const void* const no_input = nullptr;
    std::array<const void*, 6> arguments = {has_inputs ? call.inputs : &no_input,
                                            call.outputs,
                                            parameters.data(),
                                            &call.scratch,
                                            &call.counters,
                                            &call.status};
    std::array<CUlaunchAttribute, 2> attributes = {
        {{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
          .pad = {},
          .value = {.programmaticStreamSerializationAllowed = 1}},
         {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
          .pad = {},
          .value = {.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1}}}}};
    const CUlaunchConfig config = {.gridDimX = static_cast<unsigned>(launch.blocks),
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = static_cast<unsigned>(launch.threads),
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                                   .hStream = call.stream,
                                   .attrs = attributes.data(),
                                   .numAttrs = launch.cluster > 1 ? 2U
                                               : starts_early     ? 1U
                                                                  : 0U};
    Check(DOPPIO_DRIVER(cuLaunchKernelEx)(&config, loaded->kernel,
                                          const_cast<void**>(arguments.data()), nullptr),
          "launch a GPU kernel");
  };
}

Kernel PrepareLoops(std::span<const LoopNest> nests, KernelResources& resources) {
  if (nests.size() > 1) return LoadKernel(GenerateBundle(nests), resources);
  const Card& card = CurrentCard();
  const Target target = {card.multiprocessors, card.architecture >= kHopper ? 8 : 1};
  if (std::optional<GeneratedKernel> whole = GenerateKernel(nests[0], target))
    return LoadKernel(*std::move(whole), resources);
  return ChainStages(
      SplitIntoStages(nests[0], nests[0].sizes, Cuts::kBetweenPhases), resources,
      [](const LoopNest& stage, KernelResources& own) { return PrepareLoops({&stage, 1}, own); });
}

}  // namespace doppio::cuda
