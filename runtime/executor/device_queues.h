#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "doppio/core/backend/backend.h"

namespace doppio {

// What one session has on one device.
struct DeviceQueue {
  // Memory that grows to the largest size that any executable asks for.
  struct Block {
    std::shared_ptr<void> memory{};
    size_t bytes = 0;
    size_t recently_needed = 0;
  };

  Device device{};
  Gpu* gpu = nullptr;
  CudaStream stream = nullptr;  // Of the current run: the queue's own, or the caller's.
  std::shared_ptr<CUstream_st> own_stream{};
  std::unique_ptr<Event> done{};       // After the last run on a caller's stream.
  std::unique_ptr<Event> milestone{};  // Of LimitBacklog.
  Block arena{};
  Block counters{};
  Block run_number{};
};

// The streams and the working memory of one session.
class DeviceQueues {
 public:
  // A caller's stream is for the first of the GPUs.
  explicit DeviceQueues(const std::vector<Device>& gpus);

  DeviceQueue& operator[](Device device);
  // Returns the block's address, which changes if it has to grow. New counters are zero.
  std::byte* Reserve(DeviceQueue& queue, DeviceQueue::Block& block, size_t bytes);

  // Called before each run, it frees an arena that is far larger than the last few runs needed.
  void ShrinkArenas();
  size_t arena_bytes() const;

  // Brackets a run, which follows the last one even on another stream.
  void Begin(std::optional<CudaStream> stream);
  void End();
  void ReserveRunNumber();
  void SetRunNumber(int64_t number);
  void Wait();
  // Between runs on the queues' own streams: holds back later work until that of `earlier` is done.
  void Follow(DeviceQueues& earlier);
  // Called after each run, it keeps the host from getting more than a few runs ahead of a GPU.
  void LimitBacklog();

  // Copies between devices, in order with the work on both.
  void Copy(void* to, Device to_device, const void* from, Device from_device, size_t bytes);
  // The same for a tensor of any strides, into a contiguous one on any device.
  void Copy(const Tensor& from, const Tensor& to);

  int32_t* status() const { return static_cast<int32_t*>(status_.get()); }
  bool has_fault() const { return std::atomic_ref(*status()).load(std::memory_order_relaxed) != 0; }

 private:
  std::deque<DeviceQueue> queues_;  // The CPU's comes first.
  std::shared_ptr<void> status_;
  bool is_running_ = false;
  int runs_since_milestone_ = 0;
  int runs_since_shrinking_ = 0;
};

}  // namespace doppio
