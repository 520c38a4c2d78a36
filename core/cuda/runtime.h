#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace doppio::cuda {

// Fails with "cannot <action>: <cause>", and clears the thread's last error.
void Check(cudaError_t status, std::string_view action);
// For releases, which cannot report. They fail once the process is ending or the GPU is lost.
void Ignore(cudaError_t status) noexcept;

template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const noexcept {
    Ignore(kDestroy(handle));
  }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

int CurrentGpu();

// These belong to the current GPU.
OwnedEvent NewEvent(bool timed);
OwnedStream NewStream();
PinnedMemory NewPinnedMemory(size_t bytes);

// Returns the GPU that was current, or -1 if the thread had none.
int SwitchToGpu(int index);
void SwitchBack(int previous) noexcept;

// Makes a GPU current for a scope.
class OnGpu {
 public:
  explicit OnGpu(int index) : previous_(SwitchToGpu(index)) {}
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() { SwitchBack(previous_); }

 private:
  int previous_;
};

}  // namespace doppio::cuda
