#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/runtime/executor/session.h"
#include "doppio/runtime/training/lender.h"

namespace doppio {

// What a net needs of the workspace and may do to it.
struct NetFootprint {
  explicit NetFootprint(const Net& net);

  NameSet reads;  // Before it has surely written them.
  NameSet writes;
  NameSet checkpointed;
};

// A Checkpoint that came due. It holds the inputs as they were then, and is written once the net
// has ended, since a plan can resume only between nets.
struct DueCheckpoint {
  const CheckedNet* net = nullptr;
  int op = 0;
  std::vector<Blob> inputs{};
};

// A net of a plan, for one of the plan's threads.
class PlanNet {
 public:
  PlanNet(Net net, Options options, const NetFootprint& footprint);

  const CheckedNet& checked() const { return executables_.net(); }
  const std::string& name() const { return checked().net().name; }
  // Whether it writes a file while it runs.
  bool saves() const { return saves_; }
  bool loads_any_blob() const { return loan_.loads_any_blob; }
  Session& session() { return session_; }
  Loan& loan() { return loan_; }
  std::vector<DueCheckpoint>& due() { return due_; }

  // Queues a run, without waiting for a GPU.
  void Launch(BlobStore& store);

  int64_t last_run = 0;  // How many nets the plan had run by then.

 private:
  void Defer(const CheckedOperator& op, std::vector<Blob> inputs);

  ExecutableCache executables_;
  Session session_;
  Loan loan_;
  std::vector<DueCheckpoint> due_;
  bool saves_ = false;
  bool loads_ = false;
};

}  // namespace doppio
