#include "doppio/runtime/executor/lanes.h"

#include <bit>
#include <cstring>

#include "doppio/core/backend/evaluate.h"
#include "doppio/core/world/deadline.h"
#include "doppio/core/world/world.h"

namespace doppio {
namespace {

// cudaStreamPerThread, which names another stream on each thread.
bool IsPerThread(CudaStream stream) { return std::bit_cast<uintptr_t>(stream) == 2; }

// A wait for the GPU may be one for NCCL, and so for another rank.
std::optional<Deadline> DeadlineAmongRanks() {
  const World* world = World::IfJoined();
  if (world == nullptr || world->size() == 1) return std::nullopt;
  return std::make_optional<Deadline>("the end of the GPU's work");
}

}  // namespace

Lanes::Lanes(const std::vector<Device>& gpus) : lanes_(1) {
  for (const Device device : gpus) (*this)[device];
  status_ = gpus.empty() ? Allocate(kCpu, sizeof(int32_t))
                         : lanes_[1].gpu->AllocateMapped(sizeof(int32_t));
  *status() = 0;
}

Lane& Lanes::operator[](Device device) {
  for (Lane& lane : lanes_) {
    if (lane.device == device) return lane;
  }
  Lane lane = {.device = device, .gpu = &GetGpu(device.index)};
  lane.own_stream = lane.gpu->CreateStream();
  lane.stream = lane.own_stream.get();
  lane.done = lane.gpu->CreateEvent(false);
  return lanes_.emplace_back(std::move(lane));
}

std::byte* Lanes::Reserve(Lane& lane, Lane::Block& block, size_t bytes) {
  if (bytes > block.bytes) {
    block = {};  // First, so that the old and the new need not fit together.
    block = {Allocate(lane.device, bytes), bytes};
    if (&block == &lane.counters) ZeroBytes(block.memory.get(), lane.device, bytes, lane.stream);
  }
  return static_cast<std::byte*>(block.memory.get());
}

void Lanes::Begin(std::optional<CudaStream> stream) {
  is_running_ = true;
  if (lanes_.size() < 2) return;
  Lane& lane = lanes_[1];
  const CudaStream next = stream.value_or(lane.own_stream.get());
  if (next == lane.stream && !IsPerThread(next)) return;
  const DeviceScope scope(lane.device);
  if (lane.stream == lane.own_stream.get()) lane.done->Record(lane.stream);
  lane.done->Block(next);
  lane.stream = next;
}

void Lanes::End() {
  is_running_ = false;
  if (lanes_.size() < 2 || lanes_[1].stream == lanes_[1].own_stream.get()) return;
  const DeviceScope scope(lanes_[1].device);
  lanes_[1].done->Record(lanes_[1].stream);
}

void Lanes::SetRunNumber(int64_t number) {
  for (Lane& lane : lanes_) {
    void* address = Reserve(lane, lane.run_number, sizeof(number));
    if (lane.gpu == nullptr) {
      std::memcpy(address, &number, sizeof(number));
    } else {
      lane.gpu->Upload(address, &number, sizeof(number), lane.stream);
    }
  }
}

void Lanes::Wait() {
  for (Lane& lane : lanes_) {
    if (lane.gpu == nullptr) continue;
    const auto deadline = DeadlineAmongRanks();
    // Once a run is over, the caller may have destroyed its stream.
    if (is_running_ || lane.stream == lane.own_stream.get()) {
      lane.gpu->Wait(lane.stream);
    } else {
      const DeviceScope scope(lane.device);
      lane.done->Wait();
    }
  }
}

void Lanes::Follow(Lanes& earlier) {
  for (Lane& lane : earlier.lanes_) {
    if (lane.gpu == nullptr) continue;
    const DeviceScope scope(lane.device);
    lane.done->Record(lane.stream);
    lane.done->Block((*this)[lane.device].stream);
  }
}

void Lanes::LimitBacklog() {
  constexpr int kRunsAMilestone = 8;
  if (++runs_since_milestone_ < kRunsAMilestone) return;
  runs_since_milestone_ = 0;
  for (Lane& lane : lanes_) {
    if (lane.gpu == nullptr) continue;
    const DeviceScope scope(lane.device);
    if (lane.milestone == nullptr) {
      lane.milestone = lane.gpu->CreateEvent(false);
    } else {
      const auto deadline = DeadlineAmongRanks();
      lane.milestone->Wait();
    }
    lane.milestone->Record(lane.stream);
  }
}

void Lanes::Copy(void* to, Device to_device, const void* from, Device from_device, size_t bytes) {
  const bool between_gpus =
      !to_device.is_cpu() && !from_device.is_cpu() && to_device != from_device;
  const Lane& carrier = (*this)[to_device.is_cpu() ? from_device : to_device];
  if (between_gpus) Wait();
  const auto deadline = DeadlineAmongRanks();
  CopyBetweenDevices(to, to_device, from, from_device, bytes, carrier.stream);
  if (between_gpus) Wait();
}

void Lanes::Copy(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  if (from.device().is_cpu() && to.device().is_cpu()) return CopyElements(from, to);
  if (!from.device().is_cpu() && !from.is_contiguous()) Wait();  // Contiguous has its own stream.
  const Tensor source = from.Contiguous();
  Copy(to.raw_data(), to.device(), source.raw_data(), source.device(), source.bytes());
}

}  // namespace doppio
