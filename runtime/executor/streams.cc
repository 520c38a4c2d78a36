#include "doppio/runtime/graph/bindings.h"

#include "doppio/core/backend/backend.h"

namespace doppio {

StreamPoint::StreamPoint(Device gpu, CudaStream stream)
    : gpu_(gpu), event_(GetGpu(gpu.index).CreateEvent(false)) {
  const DeviceScope scope(gpu_);
  event_->Record(stream);
}

bool StreamPoint::IsReached() const {
  const DeviceScope scope(gpu_);
  return event_->IsReached();
}

void StreamPoint::Wait() const {
  const DeviceScope scope(gpu_);
  event_->Wait();
}

void StreamPoint::HoldBack(CudaStream stream) const {
  const DeviceScope scope(gpu_);
  event_->Block(stream);
}

std::shared_ptr<void> WhileCurrent(Device device) { return std::make_shared<DeviceScope>(device); }

// Releasing memory waits for every stream, and unlike cudaDeviceSynchronize it leaves intact the
// CUDA Graphs that other threads are recording.
void WaitForGpu(Device gpu) { GetGpu(gpu.index).Allocate(1).reset(); }

}  // namespace doppio
