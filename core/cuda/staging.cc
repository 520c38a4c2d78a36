#include "doppio/core/cuda/staging.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>
#include <vector>

namespace doppio::cuda {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 20;
// The ring grows to this many only while transfers are held up by earlier work on their streams.
constexpr size_t kMostBuffers = 16;
// One core copies more slowly than the bus does, so a large transfer is shared among a few.
constexpr size_t kMostThreads = 4;
constexpr size_t kLeastBytesAThread = 4 * kBufferBytes;

}  // namespace

Staging::Buffer Staging::Take() {
  std::unique_lock lock(mutex_);
  const bool reuse =
      ring_.size() >= kMostBuffers ||
      (!ring_.empty() && cudaEventQuery(ring_.front().transferred.get()) != cudaErrorNotReady);
  if (!reuse) {
    lock.unlock();
    return {NewPinnedMemory(kBufferBytes), NewEvent(false)};
  }
  Buffer buffer = std::move(ring_.front());
  ring_.erase(ring_.begin());
  lock.unlock();
  Check(cudaEventSynchronize(buffer.transferred.get()), "finish a copy to the GPU");
  return buffer;
}

void Staging::GiveBack(Buffer buffer) {
  const std::lock_guard lock(mutex_);
  ring_.reserve(kMostBuffers);
  ring_.push_back(std::move(buffer));
}

void Staging::UploadPart(char* to, const char* from, size_t bytes, cudaStream_t stream) {
  for (size_t done = 0; done < bytes; done += kBufferBytes) {
    const size_t piece = std::min(kBufferBytes, bytes - done);
    Buffer buffer = Take();
    std::memcpy(buffer.memory.get(), from + done, piece);
    Check(cudaMemcpyAsync(to + done, buffer.memory.get(), piece, cudaMemcpyHostToDevice, stream),
          "copy to the GPU");
    Check(cudaEventRecord(buffer.transferred.get(), stream), "copy to the GPU");
    GiveBack(std::move(buffer));
  }
}

void Staging::DownloadPart(char* to, const char* from, size_t bytes, cudaStream_t stream) {
  const auto piece_at = [&](size_t offset) { return std::min(kBufferBytes, bytes - offset); };
  const auto request = [&](size_t offset) -> Buffer {
    if (offset >= bytes) return {};
    Buffer buffer = Take();
    Check(cudaMemcpyAsync(buffer.memory.get(), from + offset, piece_at(offset),
                          cudaMemcpyDeviceToHost, stream),
          "copy from the GPU");
    Check(cudaEventRecord(buffer.transferred.get(), stream), "copy from the GPU");
    return buffer;
  };
  Buffer next = request(0);
  for (size_t done = 0; done < bytes; done += kBufferBytes) {
    Buffer buffer = std::exchange(next, request(done + kBufferBytes));
    Check(cudaEventSynchronize(buffer.transferred.get()), "copy from the GPU");
    std::memcpy(to + done, buffer.memory.get(), piece_at(done));
    GiveBack(std::move(buffer));
  }
}

void Staging::InParts(Transfer transfer, void* to, const void* from, size_t bytes,
                      cudaStream_t stream) {
  // That handle names another stream on each thread.
  const size_t most = stream == cudaStreamPerThread ? 1 : kMostThreads;
  const size_t parts = std::clamp<size_t>(bytes / kLeastBytesAThread, 1, most);
  const size_t part_bytes = bytes / parts / kBufferBytes * kBufferBytes;
  const auto run = [&](size_t part) {
    const OnGpu on(gpu_);
    const size_t offset = part * part_bytes;
    (this->*transfer)(static_cast<char*>(to) + offset, static_cast<const char*>(from) + offset,
                      part + 1 < parts ? part_bytes : bytes - offset, stream);
  };
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < parts; ++part) others.push_back(std::async(run, part));
  run(0);
  for (std::future<void>& other : others) other.get();
}

void Staging::Upload(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  InParts(&Staging::UploadPart, to, from, bytes, stream);
}

void Staging::Download(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  InParts(&Staging::DownloadPart, to, from, bytes, stream);
}

}  // namespace doppio::cuda
