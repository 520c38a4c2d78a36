#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/device_queues.h"
#include "doppio/runtime/executor/executable_cache.h"
#include "doppio/runtime/executor/linked_executable.h"
#include "doppio/runtime/executor/profiler.h"

#include "doppio/runtime/executor/foresight.h"

namespace doppio {

// All that one run at a time needs beyond the executables: streams, arenas and addresses.
class Session {
 public:
  explicit Session(ExecutableCache& executables);

  BlobTable& blobs() { return blobs_; }
  DeviceQueues& queues() { return queues_; }

  // Calls `work`, which queues on the queues. After a failure nothing is left running.
  template <class Work>
  void OnStream(std::optional<CudaStream> stream, Work work) {
    queues_.Begin(stream);
    try {
      work();
    } catch (...) {
      Abandon();
      throw;
    }
    queues_.End();
  }

  // The first two are for OnStream, once the blobs are attached.
  void Queue(Profiler* profiler);
  // The executable with which a run would start, or null if it starts with a dynamic operator.
  LinkedExecutable* FirstExecutable(bool bound);
  // For each place at which the net has been compiled, in order, the executable that was last used.
  std::vector<const Executable*> LatestExecutables() const;
  // Fails if a kernel has faulted.
  void Wait();

  // If it is set, it counts the runs that draw random numbers, in place of the net's own count.
  std::optional<int64_t>& run_number() { return run_number_; }

  // A periodic operator that is due then calls this with its inputs, in place of its kernel.
  using DueHandler = std::function<void(const CheckedOperator&, std::vector<Blob>)>;
  void WhenDue(DueHandler handler) { due_handler_ = std::move(handler); }

  // For its pool.
  uint64_t calls = 0;
  bool is_neglected = false;

 private:
  LinkedExecutable& ExecutableAt(int begin, Folding folding = Folding::kScalesAndShifts);
  LinkedExecutable& BoundExecutableAt(int begin);
  // These return the operator that comes next.
  int QueueExecutable(int begin, Profiler* profiler);
  int QueueDynamic(const CheckedOperator& op, Profiler* profiler);
  // Whether it is a periodic one whose kernel need not run, which is told without a wait.
  bool Skips(const CheckedOperator& op);
  void Abandon() noexcept;

  ExecutableCache& executables_;
  const CheckedNet& net_;
  DeviceQueues queues_;
  BlobTable blobs_;
  KeptBlobs kept_;
  struct Stretch {
    RecentlyUsed<std::unique_ptr<LinkedExecutable>> linked;
    std::unique_ptr<Foresight> foresight;
    bool is_latest_foreseen = false;
  };
  std::unordered_map<int, Stretch> stretches_;
  // Random operators get one number for a run or a turn of a loop, wherever the net is split.
  bool has_run_number_ = false;
  std::optional<int64_t> run_number_;
  DueHandler due_handler_;
};

}  // namespace doppio
