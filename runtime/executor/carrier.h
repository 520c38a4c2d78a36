#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "doppio/runtime/executor/session.h"
#include "doppio/runtime/state.h"

namespace doppio {

// Each output that Options::state names, and the input that it becomes.
using Carries = std::vector<std::pair<std::string, std::string>>;
Carries FindCarries(const Net& net, const Strings& patterns);

// Hands outputs of one run to the inputs of the next.
class Carrier {
 public:
  Carrier(const CheckedNet& net, const Carries& carries);

  bool empty() const { return slots_.empty(); }
  // Before a run. An input that the run has been given already stands in for the state.
  void Lend(Session& session);
  // After it is queued: its outputs, to be kept once it is known to have succeeded.
  std::vector<Tensor> Collect(Session& session) const;
  void Keep(std::vector<Tensor> outputs);

  void Reset();
  // After a copy, which may share all but the memory that a run writes.
  void Detach();
  NamedTensors tensors() const;

 private:
  struct Held {
    Tensor value{};  // Undefined before the first run.
    Tensor spare{};  // The value before it, which the next may be written over.
    // Where the value grows: it is the start of `memory`.
    Room room{};
    Tensor memory{};
    bool cannot_append = false;
  };
  struct Slot {
    BlobId output;
    BlobId input;
    std::string name;
    Held held{};
    Shape given{};  // To the current run.
    bool is_guessed = false;
  };

  static void MakeRoom(Held& held, DeviceQueues& queues);

  const CheckedNet* net_;
  std::vector<Slot> slots_;
};

struct State::Impl {
  std::weak_ptr<const void> owner;  // Tells its Predictor from others.
  Carrier carrier;
};

}  // namespace doppio
