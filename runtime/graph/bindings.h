#pragma once

// What the Python module needs beyond the public headers. It is built with the library, so this
// header is not installed, and may change.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/device.h"
#include "doppio/core/net.h"

namespace doppio {

class Event;
class Schema;

// What it takes to write an operator into a net.
struct OperatorSignature {
  enum class Count : uint8_t { kOne, kOptional, kList };
  struct Port {
    std::string name{};
    Count count = Count::kOne;
  };
  struct Arg {
    std::string name{};
    std::vector<ArgumentKind> kinds{};
    std::optional<ArgumentValue> default_value{};
    bool required = false;
  };

  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Arg> args{};
};

DOPPIO_API OperatorSignature SignatureOf(std::string_view type);

// The net as it is written, for Graphviz. Runner::Dot adds shapes and fused groups.
DOPPIO_API std::string ToDot(const Net& net);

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

// Makes a GPU the thread's current one, until the result is released.
DOPPIO_API std::shared_ptr<void> WhileCurrent(Device device);

// Waits for the work on all of a GPU's streams.
DOPPIO_API void WaitForGpu(Device gpu);

}  // namespace doppio
