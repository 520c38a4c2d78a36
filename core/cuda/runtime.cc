#include "doppio/core/cuda/runtime.h"

#include <cudaTypedefs.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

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
