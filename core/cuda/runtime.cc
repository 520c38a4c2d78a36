#include "doppio/core/cuda/runtime.h"

#include <cudaTypedefs.h>

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

// The runtime answers "GPU 0" for a thread that has used none, and switching back to that would
// start a context of hundreds of megabytes on a GPU that nobody asked for.
bool ThreadHasContext() {
  static const auto get_context = [] {
    void* function = nullptr;
    Check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 4000, cudaEnableDefault),
          "reach the NVIDIA driver");
    return reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(function);
  }();
  CUcontext context = nullptr;
  return get_context(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

void Check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  Ignore(status);
  Fail("cannot ", action, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

void Ignore(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
}

int CurrentGpu() {
  int index = 0;
  Check(cudaGetDevice(&index), "find the current GPU");
  return index;
}

OwnedEvent NewEvent(bool timed) {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
        "create a CUDA event");
  return Own<cudaEventDestroy>(event);
}

OwnedStream NewStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a CUDA stream");
  return Own<cudaStreamDestroy>(stream);
}

PinnedMemory NewPinnedMemory(size_t bytes) {
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, std::max<size_t>(bytes, 1),
                      cudaHostAllocMapped | cudaHostAllocPortable),
        StrCat("pin ", bytes, " bytes of host memory"));
  return Own<cudaFreeHost>(memory);
}

int SwitchToGpu(int index) {
  const int previous = ThreadHasContext() ? CurrentGpu() : -1;
  if (previous != index) Check(cudaSetDevice(index), "start using the GPU");
  return previous;
}

void SwitchBack(int previous) noexcept {
  if (previous < 0) return;
  int current = previous;
  Ignore(cudaGetDevice(&current));
  if (current != previous) Ignore(cudaSetDevice(previous));
}

}  // namespace doppio::cuda
