#pragma once

// Orders work between CUDA streams, for a program that does not link CUDA itself.

#include <memory>

#include "doppio/core/api.h"
#include "doppio/core/device.h"

namespace doppio {

class Event;

// The end of the work that a stream holds at one moment. Copies share it, and any thread may use
// it, after the stream is gone too.
class DOPPIO_API StreamPoint {
 public:
  StreamPoint(Device gpu, CudaStream stream);

  bool IsReached() const;
  void Wait() const;
  // What is queued on this stream of the same GPU from now on starts after the point.
  void HoldBack(CudaStream stream) const;

 private:
  Device gpu_;
  std::shared_ptr<Event> event_;
};

// Waits for the work on all of a GPU's streams.
DOPPIO_API void WaitForGpu(Device gpu);

}  // namespace doppio
