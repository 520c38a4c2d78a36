#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "doppio/core/error.h"

namespace doppio::cuda {

// Fails with "cannot <action>: <cause>", and clears the thread's last error.
void Check(cudaError_t status, std::string_view action);
// For releases, which cannot report. They fail once the process is ending or the GPU is lost.
void Ignore(cudaError_t status) noexcept;

int CurrentGpu();

// What kernels may count on. DOPPIO_CUDA_ARCH in the environment lowers it to an older card's.
struct Card {
  int architecture = 0;  // 90 for compute capability 9.0.
  bool is_lowered = false;
  int multiprocessors = 0;
  size_t shared_bytes = 0;  // The most for a block.
};
const Card& CurrentCard();

// Returns the GPU that was current, or -1 if the thread had none.
int SwitchToGpu(int index);
void SwitchBack(int previous) noexcept;

// While the program records a CUDA Graph of its own, CUDA by default forbids every thread to
// allocate, release or wait, and spoils that graph if one does. This lifts the ban for a scope.
class RelaxedCapture {
 public:
  RelaxedCapture() { Ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { Ignore(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Makes a GPU current for a scope.
class OnGpu {
 public:
  explicit OnGpu(int index) : previous_(SwitchToGpu(index)) {}
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() { SwitchBack(previous_); }

 private:
  int previous_;
  RelaxedCapture relaxed_;
};

// Releases on the GPU that made the thing, or a thread that has used none would start a context on
// GPU 0. Both ways to free memory wait for the GPU's work; unlike cudaDeviceSynchronize, they leave
// other threads' recordings intact.
template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* handle) const noexcept {
    try {
      const OnGpu on(gpu);
      Ignore(kRelease(handle));
    } catch (const Error&) {
      return;  // The process is ending, and the driver has taken everything back.
    }
  }
  int gpu = 0;
};

template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

// Takes something of the current GPU.
template <auto kRelease, class Handle>
Owned<Handle, kRelease> Own(Handle handle) {
  return {handle, {CurrentGpu()}};
}

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

// These belong to the current GPU.
OwnedEvent NewEvent(bool timed);
OwnedStream NewStream();
PinnedMemory NewPinnedMemory(size_t bytes);

}  // namespace doppio::cuda
