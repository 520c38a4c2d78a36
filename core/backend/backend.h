#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio {

// Device work that was recorded once and can be queued again, on any stream of its device.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void Replay(CudaStream stream) = 0;
};

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  virtual void Record(CudaStream stream) = 0;
  // Holds back later work on `stream`, of any GPU, until the point is reached.
  virtual void Block(CudaStream stream) = 0;
  virtual void Wait() = 0;
  virtual bool IsReached() = 0;
  // Both events must be timed, and reached.
  virtual double MicrosecondsSince(const Event& earlier) const = 0;
};

// One GPU. Every method may be called from any thread, and fails with an Error.
class Gpu {
 public:
  virtual ~Gpu() = default;

  // Makes this the calling thread's current GPU, and returns the one that was. Kernels, recordings
  // and events are used while theirs is current; the methods below need no such care.
  virtual int MakeCurrent() = 0;
  virtual void RestoreCurrent(int previous) noexcept = 0;

  // Aligned to 256 bytes. Releasing memory first waits for the work that is queued on the GPU.
  virtual std::shared_ptr<void> Allocate(size_t bytes) = 0;
  // Host memory that kernels on any GPU can read and write at the same address.
  virtual std::shared_ptr<void> AllocateMapped(size_t bytes) = 0;
  // It does not wait for the legacy default stream.
  virtual std::shared_ptr<CUstream_st> CreateStream() = 0;
  virtual std::unique_ptr<Event> CreateEvent(bool timed) = 0;
  virtual void Wait(CudaStream stream) = 0;

  // Through pinned memory. Upload returns once `from` may be reused, without waiting for the
  // stream; Download returns once `to` is filled.
  virtual void Upload(void* to, const void* from, size_t bytes, CudaStream stream) = 0;
  virtual void Download(void* to, const void* from, size_t bytes, CudaStream stream) = 0;
  // Within this GPU, or between it and another.
  virtual void Copy(void* to, const void* from, size_t bytes, CudaStream stream) = 0;
  virtual void Zero(void* to, size_t bytes, CudaStream stream) = 0;

  // Records step i, which `queue(i, stream)` queues, to start after the earlier steps `after[i]`
  // and no others. Nothing runs. An exception from `queue` passes through.
  virtual std::unique_ptr<Recording> Record(
      std::span<const std::vector<int>> after,
      const std::function<void(size_t, CudaStream)>& queue) = 0;

  // Fails if a kernel that was launched on this thread could not start.
  virtual void CheckLaunch() = 0;
  // NVTX.
  virtual void PushRange(const char* name) noexcept = 0;
  virtual void PopRange() noexcept = 0;

  // Generates and compiles a kernel, or finds it in the cache. Several loops share its launch; they
  // do not reduce, and their operands follow one another.
  virtual Kernel PrepareLoops(std::span<const LoopNest> nests, KernelResources& resources) = 0;
};

// The entry point of the CUDA module, libdoppio_cuda.so. It fails with the reason if there is no
// driver or no such GPU. The object is never destroyed.
using OpenGpuFunction = Gpu*(int index);
inline constexpr const char* kOpenGpuSymbol = "doppio_open_gpu";

// A `void(Registry&)` there, which adds the CUDA kernels of the built-in operators.
inline constexpr const char* kRegisterCudaKernelsSymbol = "doppio_register_cuda_kernels";

// Both load the module on first use. The first returns null if it is missing or does not load.
void* FindInCudaModule(const char* symbol);
Gpu& GetGpu(int index);

// Makes a device current for a scope. It does nothing for the CPU.
class DeviceScope {
 public:
  explicit DeviceScope(Device device)
      : gpu_(device.is_cpu() ? nullptr : &GetGpu(device.index)),
        previous_(gpu_ != nullptr ? gpu_->MakeCurrent() : 0) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (gpu_ != nullptr) gpu_->RestoreCurrent(previous_);
  }

 private:
  Gpu* gpu_;
  int previous_;
};

// The number of threads that Options::threads stands for.
DOPPIO_API int ResolveThreads(int threads);
// What 0 stands for from now on: a rank's share of its machine's cores.
void SetDefaultThreads(int threads);

// Aligned to kAlignment.
std::shared_ptr<void> Allocate(Device device, size_t bytes);
void ZeroBytes(void* to, Device device, size_t bytes, CudaStream stream);
// Not within the host. The stream is of the GPU that is written, or else of the one that is read.
void CopyBetweenDevices(void* to, Device to_device, const void* from, Device from_device,
                        size_t bytes, CudaStream stream);
// For resources.device().
Kernel PrepareLoop(const LoopNest& nest, KernelResources& resources);

}  // namespace doppio
