#include "doppio/runtime/executor/device_queues.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/backend/evaluate.h"
#include "doppio/core/world/deadline.h"
#include "doppio/core/world/world.h"

namespace doppio {
namespace {

// A wait for the GPU may be one for NCCL, and so for another rank.
std::optional<Deadline> DeadlineAmongRanks() {
  const World* world = World::IfJoined();
  if (world == nullptr || world->size() == 1) return std::nullopt;
  return std::make_optional<Deadline>("the end of the GPU's work");
}

}  // namespace

DeviceQueues::DeviceQueues(const std::vector<Device>& gpus) : queues_(1) {
  for (const Device device : gpus) (*this)[device];
  status_ = gpus.empty() ? Allocate(kCpu, sizeof(int32_t))
                         : queues_[1].gpu->AllocateMapped(sizeof(int32_t));
  *status() = 0;
}

DeviceQueue& DeviceQueues::operator[](Device device) {
  for (DeviceQueue& queue : queues_) {
    if (queue.device == device) return queue;
  }
  DeviceQueue queue = {.device = device, .gpu = &GetGpu(device.index)};
  queue.own_stream = queue.gpu->CreateStream();
  queue.stream = queue.own_stream.get();
  queue.done = queue.gpu->CreateEvent(false);
  return queues_.emplace_back(std::move(queue));
}

std::byte* DeviceQueues::Reserve(DeviceQueue& queue, DeviceQueue::Block& block, size_t bytes) {
  if (bytes > block.bytes) {
    // What has grown once may go on growing.
    constexpr size_t kMostSpare = 16 << 20;
    const size_t room = bytes + (block.bytes > 0 ? std::min(bytes / 2, kMostSpare) : 0);
    block = {};  // First, so that the old and the new need not fit together.
    block = {Allocate(queue.device, room), room};
    if (&block == &queue.counters) ZeroBytes(block.memory.get(), queue.device, room, queue.stream);
  }
  block.recently_needed = std::max(block.recently_needed, bytes);
  return static_cast<std::byte*>(block.memory.get());
}

void DeviceQueues::ShrinkArenas() {
  constexpr int kRecentRuns = 4;
  constexpr size_t kSlack = 32 << 20;
  if (++runs_since_shrinking_ <= kRecentRuns) return;
  runs_since_shrinking_ = 1;
  for (DeviceQueue& queue : queues_) {
    if (queue.arena.bytes > 4 * std::exchange(queue.arena.recently_needed, 0) + kSlack)
      queue.arena = {};
  }
}

size_t DeviceQueues::arena_bytes() const {
  size_t total = 0;
  for (const DeviceQueue& queue : queues_) total += queue.arena.bytes;
  return total;
}

void DeviceQueues::Begin(std::optional<CudaStream> stream) {
  is_running_ = true;
  if (queues_.size() < 2) return;
  DeviceQueue& queue = queues_[1];
  const CudaStream next = stream.value_or(queue.own_stream.get());
  // A caller's stream may be a new one, at the address of one that was destroyed while it ran.
  if (next == queue.stream && !stream) return;
  const DeviceScope scope(queue.device);
  if (queue.stream == queue.own_stream.get()) queue.done->Record(queue.stream);
  queue.done->Block(next);
  queue.stream = next;
}

void DeviceQueues::End() {
  is_running_ = false;
  if (queues_.size() < 2 || queues_[1].stream == queues_[1].own_stream.get()) return;
  const DeviceScope scope(queues_[1].device);
  queues_[1].done->Record(queues_[1].stream);
}

void DeviceQueues::ReserveRunNumber() {
  for (DeviceQueue& queue : queues_) Reserve(queue, queue.run_number, sizeof(int64_t));
}

void DeviceQueues::SetRunNumber(int64_t number) {
  for (DeviceQueue& queue : queues_) {
    void* address = queue.run_number.memory.get();
    if (queue.gpu == nullptr) {
      std::memcpy(address, &number, sizeof(number));
    } else {
      queue.gpu->Upload(address, &number, sizeof(number), queue.stream);
    }
  }
}

void DeviceQueues::Wait() {
  for (DeviceQueue& queue : queues_) {
    if (queue.gpu == nullptr) continue;
    const auto deadline = DeadlineAmongRanks();
    // Once a run is over, the caller may have destroyed its stream.
    if (is_running_ || queue.stream == queue.own_stream.get()) {
      queue.gpu->Wait(queue.stream);
    } else {
      const DeviceScope scope(queue.device);
      queue.done->Wait();
    }
  }
}

void DeviceQueues::Follow(DeviceQueues& earlier) {
  for (DeviceQueue& queue : earlier.queues_) {
    if (queue.gpu == nullptr) continue;
    const DeviceScope scope(queue.device);
    queue.done->Record(queue.stream);
    queue.done->Block((*this)[queue.device].stream);
  }
}

void DeviceQueues::LimitBacklog() {
  constexpr int kRunsAMilestone = 8;
  if (++runs_since_milestone_ < kRunsAMilestone) return;
  runs_since_milestone_ = 0;
  for (DeviceQueue& queue : queues_) {
    if (queue.gpu == nullptr) continue;
    const DeviceScope scope(queue.device);
    if (queue.milestone == nullptr) {
      queue.milestone = queue.gpu->CreateEvent(false);
    } else {
      const auto deadline = DeadlineAmongRanks();
      queue.milestone->Wait();
    }
    queue.milestone->Record(queue.stream);
  }
}

void DeviceQueues::Copy(void* to, Device to_device, const void* from, Device from_device,
                        size_t bytes) {
  const bool between_gpus =
      !to_device.is_cpu() && !from_device.is_cpu() && to_device != from_device;
  const DeviceQueue& carrier = (*this)[to_device.is_cpu() ? from_device : to_device];
  if (between_gpus) Wait();
  const auto deadline = DeadlineAmongRanks();
  CopyBetweenDevices(to, to_device, from, from_device, bytes, carrier.stream);
  if (between_gpus) Wait();
}

void DeviceQueues::Copy(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  if (from.device().is_cpu() && to.device().is_cpu()) return CopyElements(from, to);
  if (!from.device().is_cpu() && !from.is_contiguous()) Wait();  // Contiguous has its own stream.
  const Tensor source = from.Contiguous();
  Copy(to.raw_data(), to.device(), source.raw_data(), source.device(), source.bytes());
}

}  // namespace doppio
