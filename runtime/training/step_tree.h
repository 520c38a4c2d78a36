#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/training/plan_net.h"

namespace doppio {

// A PlanStep with its nets looked up, and how far it has come. Each concurrent instance has its
// own.
struct RunningStep {
  std::string name;
  std::string place;  // For messages: the file, the line and the name.
  std::optional<int64_t> iterations = 1;
  std::string stop_blob;
  bool is_concurrent = false;
  bool is_copy = false;  // A concurrent instance other than the first.
  Scope* scope = nullptr;
  bool owns_scope = false;
  std::chrono::milliseconds interval{};  // Of a report.

  // The parts of an iteration: the criteria net, and then the nets or the substeps.
  PlanNet* criteria = nullptr;
  std::vector<PlanNet*> nets;
  std::vector<RunningStep*> substeps;
  std::vector<RunningStep*> reports;

  // Only the step's own thread writes these.
  std::atomic<int64_t> iteration = 0;
  std::atomic<int> next_part = 0;
  std::atomic<bool> stopped = false;

  int first_body_part() const { return criteria != nullptr ? 1 : 0; }
  // Concurrent substeps are one part.
  int parts() const {
    return first_body_part() + static_cast<int>(is_concurrent ? 1 : nets.size() + substeps.size());
  }
  bool is_done() const {
    return stopped || parts() == 0 || (iterations && iteration >= *iterations);
  }
  // Back to the start, with all that is inside it.
  void Rewind();
};

// One line: the name, how often it runs, and its nets.
std::string Describe(const RunningStep& step);
// Fails unless the blob is one bool.
void RequireFlag(const RunningStep& step, const std::string& name, const Blob& blob);

// Thrown through the nets of other threads once one has failed.
struct Cancelled {};

// A plan in which all that does not depend on the feeds has been checked.
class StepTree {
 public:
  struct NetInScope {
    PlanNet* net;
    Scope* scope;
  };

  // Fails with every fault that it finds.
  StepTree(ExecutionPlan plan, Options options, const Strings& watched);

  const std::string& file() const { return plan_.file; }
  const Options& options() const { return options_; }
  // Holds the plan's own list of steps.
  RunningStep& root() { return steps_.front(); }
  // Each of these is in an order that depends on the plan alone. Steps and scopes are depth first.
  std::deque<RunningStep>& steps() { return steps_; }
  std::deque<Scope>& scopes() { return scopes_; }
  std::deque<PlanNet>& nets() { return nets_; }
  const std::vector<NetInScope>& uses() const { return uses_; }
  bool Has(const std::string& operator_type) const {
    return operator_types_.contains(operator_type);
  }

  // Whether the rest of a run, or its results, may depend on the blob's present value.
  bool IsNeeded(const std::string& blob) const {
    return options_.keep_all || needed_.contains(blob);
  }
  // Whether the blob may differ from what the plan started with, or a Checkpoint lists it.
  bool MayChange(const std::string& blob) const {
    return loads_any_blob_ || changing_.contains(blob);
  }

  std::atomic<bool> has_failed = false;
  // For the checkpoints of the present run; see PlanState.
  int64_t run_start = 0;
  int64_t last_start = 0;
  std::map<std::string, std::string> first_specs;  // Of the workspace's blobs, where known.
  bool reshapes_blobs = false;                     // Or only a run can tell.

 private:
  struct Context {
    Scope* scope;
    int thread;
  };

  void CheckStep(const PlanStep& def, int depth, Strings& faults);
  void NoteNet(const PlanStep& def, const std::string& name, Strings& faults);
  std::string PlaceOf(const PlanStep& def) const;
  Options OptionsFor(const std::string& net, int thread) const;

  RunningStep& Add(const PlanStep& def, Context context);
  void AddSubsteps(const PlanStep& def, RunningStep& step, Context context);
  PlanNet* NetFor(const std::string& name, Context context);

  const ExecutionPlan plan_;
  const Options options_;
  std::map<std::string, const Net*> defs_;
  std::map<std::string, NetFootprint> footprints_;  // Of the nets that a step runs.
  NameSet needed_;
  NameSet kept_;
  NameSet changing_;
  NameSet operator_types_;
  bool loads_any_blob_ = false;

  std::deque<RunningStep> steps_;
  std::deque<Scope> scopes_;
  std::deque<PlanNet> nets_;
  std::vector<NetInScope> uses_;
  std::map<std::string, std::map<int, PlanNet*>> nets_by_thread_;
  std::map<std::string, std::string> net_faults_;
  int threads_ = 1;
};

}  // namespace doppio
