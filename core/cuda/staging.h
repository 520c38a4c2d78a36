#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "doppio/core/cuda/runtime.h"

namespace doppio::cuda {

// Moves data between the host and one GPU through a ring of pinned buffers: the host copies one
// piece while the GPU transfers another. Thread safe.
class Staging {
 public:
  explicit Staging(int gpu) : gpu_(gpu) {}

  void Upload(void* to, const void* from, size_t bytes, cudaStream_t stream);
  void Download(void* to, const void* from, size_t bytes, cudaStream_t stream);

 private:
  struct Buffer {
    PinnedMemory memory;
    OwnedEvent transferred;
  };

  using Transfer = void (Staging::*)(char* to, const char* from, size_t bytes, cudaStream_t stream);

  void InParts(Transfer transfer, void* to, const void* from, size_t bytes, cudaStream_t stream);
  void UploadPart(char* to, const char* from, size_t bytes, cudaStream_t stream);
  void DownloadPart(char* to, const char* from, size_t bytes, cudaStream_t stream);
  // Returns a buffer that no transfer is using.
  Buffer Take();
  void GiveBack(Buffer buffer);

  int gpu_;
  std::mutex mutex_;
  std::vector<Buffer> ring_;  // The oldest transfer first.
};

}  // namespace doppio::cuda
