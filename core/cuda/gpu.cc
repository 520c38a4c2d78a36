// The module's entry point, and the Gpu that it returns.

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <memory>

#include "doppio/core/backend/backend.h"
#include "doppio/core/cuda/loop_engine.h"
#include "doppio/core/cuda/recording.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/core/cuda/staging.h"

#include "doppio/core/cuda/block_cache.h"

namespace doppio::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(bool timed) : event_(NewEvent(timed)) {}

  void Record(CudaStream stream) override {
    Check(cudaEventRecord(event_.get(), stream), "record a CUDA event");
  }
  void Block(CudaStream stream) override {
    Check(cudaStreamWaitEvent(stream, event_.get()), "order two CUDA streams");
  }
  void Wait() override {
    const RelaxedCapture relaxed;
    Check(cudaEventSynchronize(event_.get()), "finish the GPU's work");
  }
  bool IsReached() override {
    const RelaxedCapture relaxed;
    const cudaError_t status = cudaEventQuery(event_.get());
    Ignore(status);
    return status != cudaErrorNotReady;
  }
  double MicrosecondsSince(const Event& earlier) const override {
    const RelaxedCapture relaxed;
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).event_.get(),
                               event_.get()),
          "time the GPU's work");
    return 1000.0 * milliseconds;
  }

 private:
  OwnedEvent event_;
};

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int index) : index_(index), staging_(index), blocks_(index) {}

  int MakeCurrent() override { return SwitchToGpu(index_); }
  void RestoreCurrent(int previous) noexcept override { SwitchBack(previous); }

  std::shared_ptr<void> Allocate(size_t bytes) override {
    std::shared_ptr<void> memory = blocks_.Allocate(bytes);
    if (memory == nullptr) FailOutOfMemory(bytes);
    return memory;
  }

  std::shared_ptr<void> AllocateMapped(size_t bytes) override {
    const OnGpu on(index_);
    return NewPinnedMemory(bytes);
  }

  std::shared_ptr<CUstream_st> CreateStream() override {
    const OnGpu on(index_);
    return NewStream();
  }

  std::unique_ptr<Event> CreateEvent(bool timed) override {
    const OnGpu on(index_);
    return std::make_unique<CudaEvent>(timed);
  }

  void Wait(CudaStream stream) override {
    const OnGpu on(index_);
    Check(cudaStreamSynchronize(stream), "finish the GPU's work");
  }

  void Upload(void* to, const void* from, size_t bytes, CudaStream stream) override {
    staging_.Upload(to, from, bytes, stream);
  }

  void Download(void* to, const void* from, size_t bytes, CudaStream stream) override {
    staging_.Download(to, from, bytes, stream);
  }

  void Copy(void* to, const void* from, size_t bytes, CudaStream stream) override {
    if (bytes == 0) return;
    const OnGpu on(index_);
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy GPU memory");
  }

  void Zero(void* to, size_t bytes, CudaStream stream) override {
    if (bytes == 0) return;
    const OnGpu on(index_);
    Check(cudaMemsetAsync(to, 0, bytes, stream), "clear GPU memory");
  }

  std::unique_ptr<Recording> Record(std::span<const std::vector<int>> after,
                                    const std::function<void(size_t, CudaStream)>& queue) override {
    const OnGpu on(index_);
    return RecordGraph(after, queue);
  }

  void CheckLaunch() override { Check(cudaGetLastError(), "launch a GPU kernel"); }
  void PushRange(const char* name) noexcept override { nvtxRangePushA(name); }
  void PopRange() noexcept override { nvtxRangePop(); }

  Kernel PrepareLoops(std::span<const LoopNest> nests, KernelResources& resources) override {
    const OnGpu on(index_);
    return cuda::PrepareLoops(nests, resources);
  }

 private:
  [[noreturn]] void FailOutOfMemory(size_t bytes) const {
    const OnGpu on(index_);
    size_t free = 0;
    size_t total = 0;
    Ignore(cudaMemGetInfo(&free, &total));
    Fail("cuda:", index_, " is out of memory: ", bytes, " bytes are needed, and ", free >> 20,
         " of its ", total >> 20, " MiB are free");
  }

  int index_;
  Staging staging_;
  BlockCache blocks_;
};

int CountGpus() {
  int driver = 0;
  Ignore(cudaDriverGetVersion(&driver));
  Require(driver != 0, "no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  Ignore(status);
  Require(status != cudaErrorInsufficientDriver, "the NVIDIA driver supports CUDA ", driver / 1000,
          ".", driver % 1000 / 10, ", and this build needs ", CUDART_VERSION / 1000,
          " or later; update the driver");
  Require(status != cudaErrorNoDevice,
          "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  Check(status, "start CUDA");
  return count;
}

void RequireRecentCard(int index) {
  constexpr int kOldest = 75;
  const OnGpu on(index);
  const int architecture = CurrentCard().architecture;
  Require(architecture >= kOldest, "cuda:", index, " has compute capability ", architecture / 10,
          ".", architecture % 10,
          ", and Doppio needs 7.5 or later, as from a T4 or an RTX 2060 on");
}

}  // namespace
}  // namespace doppio::cuda

extern "C" DOPPIO_API int doppio_count_gpus() { return doppio::cuda::CountGpus(); }

extern "C" DOPPIO_API doppio::Gpu* doppio_open_gpu(int index) {
  const int count = doppio::cuda::CountGpus();
  doppio::Require(index >= 0 && index < count, "there is no GPU number ", index,
                  ": this machine has ", count, ", numbered from 0");
  doppio::cuda::RequireRecentCard(index);
  return new doppio::cuda::CudaGpu(index);
}
