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
  // The graphs of the last run.
  const std::vector<const Graph*>& queued() const { return queued_; }
  // Fails if a kernel has faulted.
  void Wait();

 private:
  LinkedPlan& PlanAt(int begin);
  void Abandon() noexcept;

  PlanCache& plans_;
  const CheckedNet& net_;
  Lanes lanes_;
  BlobTable blobs_;
  KeptBlobs kept_;
  std::unordered_map<int, RecentlyUsed<std::unique_ptr<LinkedPlan>, kPlansKept>> linked_;
  std::vector<const Graph*> queued_;
};

}  // namespace doppio
