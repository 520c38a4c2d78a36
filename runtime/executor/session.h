#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/lanes.h"
#include "doppio/runtime/executor/linked_plan.h"
#include "doppio/runtime/executor/plan_cache.h"
#include "doppio/runtime/executor/profiler.h"

namespace doppio {

// All that one run at a time needs beyond the plans: streams, arenas and addresses.
class Session {
 public:
  explicit Session(PlanCache& plans);

  BlobTable& blobs() { return blobs_; }
  Lanes& lanes() { return lanes_; }

  // Calls `work`, which queues on the lanes. After a failure nothing is left running.
  template <class Work>
  void OnStream(std::optional<CudaStream> stream, Work work) {
    lanes_.Begin(stream);
    try {
      work();
    } catch (...) {
      Abandon();
      throw;
    }
    lanes_.End();
  }

  // The first two are for OnStream, once the blobs are attached.
  void Queue(Profiler* profiler);
  // The plan with which a run would start, or null if it starts with a dynamic operator.
  LinkedPlan* FirstPlan();
  // For each place at which the net has been compiled, in order, the plan that was last used.
  std::vector<const Plan*> LatestPlans() const;
  // Fails if a kernel has faulted.
  void Wait();

 private:
  LinkedPlan& PlanAt(int begin);
  // These return the operator that comes next.
  int QueuePlan(int begin, Profiler* profiler);
  int QueueDynamic(const CheckedOperator& op, Profiler* profiler);
  void Abandon() noexcept;

  PlanCache& plans_;
  const CheckedNet& net_;
  Lanes lanes_;
  BlobTable blobs_;
  KeptBlobs kept_;
  std::unordered_map<int, RecentlyUsed<std::unique_ptr<LinkedPlan>, kPlansKept>> linked_;
  // Random operators get one number for a run or a turn of a loop, wherever the net is split.
  bool has_run_number_ = false;
};

}  // namespace doppio
