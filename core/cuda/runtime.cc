#include "doppio/core/cuda/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "doppio/core/error.h"

#include "doppio/core/cuda/driver.h"

namespace doppio::cuda {
namespace {

// The runtime answers "GPU 0" for a thread that has used none, and switching back to that would
// start a context of hundreds of megabytes on a GPU that nobody asked for.
bool ThreadHasContext() {
  CUcontext context = nullptr;
  return DOPPIO_DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS && context != nullptr;
}

Card CardOf(int index) {
  const auto ask = [&](cudaDeviceAttr attribute) {
    int value = 0;
    Check(cudaDeviceGetAttribute(&value, attribute, index), "query the GPU");
    return value;
  };
  Card card = {.architecture = 10 * ask(cudaDevAttrComputeCapabilityMajor) +
                               ask(cudaDevAttrComputeCapabilityMinor),
               .multiprocessors = ask(cudaDevAttrMultiProcessorCount),
               .shared_bytes = static_cast<size_t>(ask(cudaDevAttrMaxSharedMemoryPerBlockOptin))};
  const char* const text = std::getenv("DOPPIO_CUDA_ARCH");
  const auto older = static_cast<int>(text != nullptr ? std::strtol(text, nullptr, 10) : 0);
  if (older > 0 && older < card.architecture) {
    card.architecture = older;
    card.is_lowered = true;
    card.shared_bytes = std::min<size_t>(card.shared_bytes, (older < 80 ? 64 : 99) << 10);
  }
  return card;
}

}  // namespace

void Check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  Ignore(status);
  Require(
      status != cudaErrorNoKernelImageForDevice && status != cudaErrorUnsupportedPtxVersion,
      "cannot ", action,
      ": this build has no code for this GPU; build again with -DCMAKE_CUDA_ARCHITECTURES=native");
  Fail("cannot ", action, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

void* FindInDriver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  Check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
        "reach the NVIDIA driver");
#else
  Check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), "reach the NVIDIA driver");
#endif
  Require(function != nullptr, "the NVIDIA driver lacks ", name, "; update it");
  return function;
}

void Check(CUresult status, std::string_view action) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = "an unknown error";
  DOPPIO_DRIVER(cuGetErrorString)(status, &cause);
  Fail("cannot ", action, ": ", cause);
}

void Ignore(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
}

int CurrentGpu() {
  int index = 0;
  Check(cudaGetDevice(&index), "find the current GPU");
  return index;
}

const Card& CurrentCard() {
  static std::mutex mutex;
  static std::map<int, Card> cards;
  const int index = CurrentGpu();
  const std::lock_guard lock(mutex);
  if (!cards.contains(index)) cards.emplace(index, CardOf(index));
  return cards[index];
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
