#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/executable_cache.h"
#include "doppio/runtime/executor/lanes.h"
#include "doppio/runtime/executor/linked_executable.h"
#include "doppio/runtime/executor/profiler.h"

namespace doppio {

// All that one run at a time needs beyond the executables: streams, arenas and addresses.
class Session {
 public:
  explicit Session(ExecutableCache& executables);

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
  // The executable with which a run would start, or null if it starts with a dynamic operator.
  LinkedExecutable* FirstExecutable();
  // For each place at which the net has been compiled, in order, the executable that was last used.
  std::vector<const Executable*> LatestExecutables() const;
  // Fails if a kernel has faulted.
  void Wait();

  // If it is set, it counts the runs that draw random numbers, in place of the net's own count.
  std::optional<int64_t>& run_number() { return run_number_; }

  // A Checkpoint that is due then calls this with its inputs, and writes nothing itself.
  using CheckpointHandler = std::function<void(const CheckedOperator&, std::vector<Blob>)>;
  void HandleCheckpoints(CheckpointHandler handler) { checkpoint_handler_ = std::move(handler); }

 private:
  LinkedExecutable& ExecutableAt(int begin);
  // These return the operator that comes next.
  int QueueExecutable(int begin, Profiler* profiler);
  int QueueDynamic(const CheckedOperator& op, Profiler* profiler);
  // Whether it is a Checkpoint whose kernel need not run, which is told without a wait.
  bool PassesCheckpoint(const CheckedOperator& op);
  void Abandon() noexcept;

  ExecutableCache& executables_;
  const CheckedNet& net_;
  Lanes lanes_;
  BlobTable blobs_;
  KeptBlobs kept_;
  std::unordered_map<int, RecentlyUsed<std::unique_ptr<LinkedExecutable>, kExecutablesKept>>
      linked_;
  // Random operators get one number for a run or a turn of a loop, wherever the net is split.
  bool has_run_number_ = false;
  std::optional<int64_t> run_number_;
  CheckpointHandler checkpoint_handler_;
};

}  // namespace doppio
