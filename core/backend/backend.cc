#include "doppio/core/backend/backend.h"

#include <dlfcn.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "doppio/core/base/module.h"
#include "doppio/core/base/quota.h"
#include "doppio/core/cpu/engine.h"
#include "doppio/core/error.h"

namespace doppio {
namespace {

std::atomic<int> default_threads = 0;

void* OpenCudaModule() { return OpenModule("CUDA", "the CUDA Toolkit"); }

std::shared_ptr<void> AllocateOnHost(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  constexpr size_t kPage = 4096;
  // Large blocks all start at one offset in a page, where loads and stores of several tensors
  // would compete for the same cache sets. Each gets the next of these offsets.
  static std::atomic<size_t> count = 0;
  const bool large = bytes >= kHugePage;
  const size_t stagger = large ? count++ * 17 * kAlignment % kPage : 0;

  // Past its quota a process gets the memory, and is killed when it writes there.
  if (large && bytes > Quota::OfProcess().bytes) {
    Fail("out of memory: cannot allocate ", bytes,
         " bytes on the host, where the container's limit is ", Quota::OfProcess().bytes);
  }
  void* block = nullptr;
  Require(posix_memalign(&block, large ? kHugePage : kAlignment, bytes + stagger + 1) == 0,
          "out of memory: cannot allocate ", bytes, " bytes on the host");
  if (large) madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block) + stagger, [block](void*) { std::free(block); }};
}

}  // namespace

void* FindInCudaModule(const char* symbol) {
  try {
    return dlsym(OpenCudaModule(), symbol);
  } catch (const Error&) {
    return nullptr;  // GetGpu says why, to whoever needs a GPU.
  }
}

Gpu& GetGpu(int index) {
  constexpr int kMaxGpus = 64;
  static std::array<std::atomic<Gpu*>, kMaxGpus> gpus{};
  Require(index >= 0 && index < kMaxGpus, "there is no GPU number ", index);
  if (Gpu* gpu = gpus[index].load(std::memory_order_acquire)) return *gpu;

  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  static auto* const open =
      reinterpret_cast<OpenGpuFunction*>(dlsym(OpenCudaModule(), kOpenGpuSymbol));
  if (gpus[index] == nullptr) gpus[index] = open(index);
  return *gpus[index];
}

void SetDefaultThreads(int threads) { default_threads = threads; }

int ResolveThreads(int threads) {
  if (threads > 0) return threads;
  if (default_threads > 0) return default_threads;
  static const int kMost = [] {
    const cpu_set_t cores = AllowedCores();
    return std::getenv("OMP_NUM_THREADS") != nullptr ? INT32_MAX
                                                     : ThreadsWithinQuota(CPU_COUNT(&cores));
  }();
  return std::min(omp_get_max_threads(), kMost);
}

std::shared_ptr<void> Allocate(Device device, size_t bytes) {
  return device.is_cpu() ? AllocateOnHost(bytes) : GetGpu(device.index).Allocate(bytes);
}

void ZeroBytes(void* to, Device device, size_t bytes, CudaStream stream) {
  if (device.is_cpu()) {
    std::memset(to, 0, bytes);
  } else {
    GetGpu(device.index).Zero(to, bytes, stream);
  }
}

void CopyBetweenDevices(void* to, Device to_device, const void* from, Device from_device,
                        size_t bytes, CudaStream stream) {
  if (from_device.is_cpu()) {
    GetGpu(to_device.index).Upload(to, from, bytes, stream);
  } else if (to_device.is_cpu()) {
    GetGpu(from_device.index).Download(to, from, bytes, stream);
  } else {
    GetGpu(to_device.index).Copy(to, from, bytes, stream);
  }
}

Kernel PrepareLoop(const LoopNest& nest, KernelResources& resources) {
  const Device device = resources.device();
  return device.is_cpu() ? cpu::PrepareLoop(nest, resources)
                         : GetGpu(device.index).PrepareLoops({&nest, 1}, resources);
}

}  // namespace doppio
