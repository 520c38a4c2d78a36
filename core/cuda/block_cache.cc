#include "doppio/core/cuda/block_cache.h"

#include <algorithm>
#include <bit>

#include "doppio/core/cuda/runtime.h"

namespace doppio::cuda {
namespace {

// The driver itself cuts smaller ones from blocks that it keeps.
constexpr size_t kSmallestKept = 512 << 10;
constexpr size_t kLargestKept = 16 << 20;
constexpr size_t kMostKept = 64 << 20;

void* FromDriver(size_t bytes) {
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, std::max<size_t>(bytes, 1));
  if (status != cudaErrorMemoryAllocation) Check(status, "allocate GPU memory");
  Ignore(status);
  return block;
}

}  // namespace

std::shared_ptr<void> BlockCache::Allocate(size_t bytes) {
  const OnGpu on(gpu_);
  const bool is_kept = bytes >= kSmallestKept && bytes <= kLargestKept;
  if (is_kept) {
    const size_t step = std::bit_floor(bytes) / 4;
    bytes = (bytes + step - 1) / step * step;
  }
  void* block = is_kept ? Take(bytes) : nullptr;
  if (block == nullptr) block = FromDriver(bytes);
  if (block == nullptr) {
    FreeDownTo(0);
    block = FromDriver(bytes);
  }
  if (!is_kept || block == nullptr) return Own<cudaFree>(block);
  return {block, [this, bytes](void* used) { Give(used, bytes); }};
}

void* BlockCache::Take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(blocks_, bytes, &std::pair<size_t, void*>::first);
  if (found == blocks_.end()) return nullptr;
  void* const block = found->second;
  blocks_.erase(found);
  bytes_ -= bytes;
  return block;
}

void BlockCache::Give(void* block, size_t bytes) {
  try {
    const OnGpu on(gpu_);
    void* const tiny = FromDriver(1);
    Check(cudaFree(tiny != nullptr ? tiny : block), "free GPU memory");  // It waits.
    if (tiny == nullptr) return;
    FreeDownTo(kMostKept - bytes);
    const std::lock_guard lock(mutex_);
    blocks_.emplace_back(bytes, block);
    bytes_ += bytes;
  } catch (const Error&) {
    return;  // The process is ending, or the GPU is lost.
  }
}

void BlockCache::FreeDownTo(size_t bytes) {
  const std::lock_guard lock(mutex_);
  for (; bytes_ > bytes; blocks_.pop_front()) {
    Ignore(cudaFree(blocks_.front().second));
    bytes_ -= blocks_.front().first;
  }
}

}  // namespace doppio::cuda
