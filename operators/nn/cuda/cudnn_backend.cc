#include "doppio/operators/nn/cuda/cudnn_backend.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/nn/cuda/library.h"

#define DOPPIO_CUDNN(function, ...) \
  CheckCudnn(DOPPIO_IMPORT(CudnnLibrary(), function)(__VA_ARGS__), #function)

namespace doppio::cuda {
namespace {

void* CudnnLibrary() {
  static void* const library = OpenLibrary(StrCat("libcudnn.so.", CUDNN_MAJOR));
  return library;
}

void CheckCudnn(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 256> detail{};
  DOPPIO_IMPORT(CudnnLibrary(), cudnnGetLastErrorString)(detail.data(), detail.size() - 1);
  Fail(function, " failed with ", DOPPIO_IMPORT(CudnnLibrary(), cudnnGetErrorString)(status), ": ",
       detail.data());
}

// A handle forks work onto streams of its own, so threads that record CUDA Graphs cannot share one.
// Plans outlive the thread that built them, so its handles pass to later threads when it ends.
class ThreadHandles {
 public:
  ~ThreadHandles() {
    const std::lock_guard lock(Spares().mutex);
    Spares().handles.merge(handles_);
  }

  cudnnHandle_t For(int gpu) {
    if (const auto own = handles_.find(gpu); own != handles_.end()) return own->second;
    const std::lock_guard lock(Spares().mutex);
    if (auto spare = Spares().handles.extract(gpu)) {
      return handles_.insert(std::move(spare)).position->second;
    }
    const RelaxedCapture relaxed;
    cudnnHandle_t handle = nullptr;
    DOPPIO_CUDNN(cudnnCreate, &handle);
    return handles_[gpu] = handle;
  }

 private:
  struct Pool {
    std::mutex mutex;
    std::multimap<int, cudnnHandle_t> handles;
  };

  static Pool& Spares() {
    static auto* const pool = new Pool;
    return *pool;
  }

  std::map<int, cudnnHandle_t> handles_;
};

}  // namespace

bool HasCudnn() {
  static const bool has_cudnn = [] {
    try {
      return CudnnLibrary() != nullptr;
    } catch (const Error& error) {
      Warn(StrCat("convolutions run without cuDNN, which is slower: ", error.what()));
      return false;
    }
  }();
  return has_cudnn;
}

size_t CudnnVersion() { return DOPPIO_IMPORT(CudnnLibrary(), cudnnGetVersion)(); }

cudnnHandle_t CudnnHandle() {
  thread_local ThreadHandles handles;
  return handles.For(CurrentGpu());
}

struct Descriptor::State {
  ~State() {
    if (handle != nullptr) destroy(handle);
  }

  decltype(cudnnBackendDestroyDescriptor)* destroy =
      DOPPIO_IMPORT(CudnnLibrary(), cudnnBackendDestroyDescriptor);
  cudnnBackendDescriptor_t handle = nullptr;
  std::vector<Descriptor> parts;
  std::mutex mutex;  // Not every engine's plan is safe from two threads.
};

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  DOPPIO_CUDNN(cudnnBackendCreateDescriptor, type, &state_->handle);
}

std::vector<void*> Descriptor::Handles(const std::vector<Descriptor>& descriptors) {
  std::vector<void*> handles;
  handles.reserve(descriptors.size());
  for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.state_->handle);
  return handles;
}

Descriptor& Descriptor::Set(Name name, const std::vector<Descriptor>& parts) {
  state_->parts.insert(state_->parts.end(), parts.begin(), parts.end());
  return SetArray(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), Handles(parts).data());
}

Descriptor& Descriptor::SetArray(Name name, Type type, int64_t count, const void* values) {
  DOPPIO_CUDNN(cudnnBackendSetAttribute, state_->handle, name, type, count, values);
  return *this;
}

Descriptor& Descriptor::Finalize() {
  DOPPIO_CUDNN(cudnnBackendFinalize, state_->handle);
  return *this;
}

int64_t Descriptor::GetArray(Name name, Type type, int64_t most, void* values) const {
  int64_t count = 0;
  DOPPIO_CUDNN(cudnnBackendGetAttribute, state_->handle, name, type, most, &count, values);
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::GetParts(Name name, cudnnBackendDescriptorType_t type,
                                             int64_t most) const {
  std::vector<Descriptor> parts;
  while (std::ssize(parts) < most) parts.emplace_back(type).state_->parts = {*this};
  const int64_t count = GetArray(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, Handles(parts).data());
  parts.erase(parts.begin() + count, parts.end());
  return parts;
}

void Descriptor::Execute(const Descriptor& variant_pack, CudaStream stream) const {
  cudnnHandle_t handle = CudnnHandle();
  DOPPIO_CUDNN(cudnnSetStream, handle, stream);
  const std::lock_guard lock(state_->mutex);
  DOPPIO_CUDNN(cudnnBackendExecute, handle, state_->handle, variant_pack.state_->handle);
}

}  // namespace doppio::cuda
