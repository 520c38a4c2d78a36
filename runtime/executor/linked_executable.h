#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/device_queues.h"
#include "doppio/runtime/executor/executable.h"
#include "doppio/runtime/executor/executable_cache.h"
#include "doppio/runtime/executor/profiler.h"

namespace doppio {

// An executable with the addresses of one session filled in.
class LinkedExecutable {
 public:
  LinkedExecutable(ExecutableCache& executables, std::shared_ptr<const Executable> executable,
                   DeviceQueues& queues);

  const Executable& executable() const { return *executable_; }

  // Finds the memory of the feeds, the outputs and the arenas for the next run. Returns false if
  // the weights turn out not to suit its folding.
  bool Bind(BlobTable& blobs);
  // Records the CUDA Graphs for that memory, which otherwise happens when it is used a second time.
  void Record();
  // If a step faults, it stops before any state is written over.
  void Queue(Profiler* profiler);
  void Commit(BlobTable& blobs) const;

 private:
  // The CUDA Graphs of a batch with collectives, for one set of this rank's addresses.
  struct JointRecordings {
    uint64_t number = 0;  // Never 0 once in use, and never used again in this process.
    std::map<std::vector<uint64_t>, std::unique_ptr<Recording>> by_numbers{};  // Of all ranks.
  };
  // The CUDA Graphs of the batches, for one set of addresses.
  struct Recordings {
    std::vector<std::byte*> bases;
    std::vector<std::unique_ptr<Recording>> batches;
    std::map<size_t, JointRecordings> joint{};  // By batch.
  };
  // In one of the blocks whose start is in `bases_`.
  struct Address {
    size_t base;
    ptrdiff_t offset;
  };

  void Link();
  void Relocate();
  Recordings* FindRecordings();
  void Record(Recordings& recordings);
  std::unique_ptr<Recording> Record(const Executable::Batch& batch);
  Recording* AgreeOnRecording(const Executable::Batch& batch, JointRecordings* own);
  void QueueOnCpu(const Executable::Batch& batch, Profiler* profiler);
  void QueueOnGpu(int step, CudaStream stream);

  const CheckedNet& net_;
  const std::shared_ptr<const Executable> executable_;
  DeviceQueues& queues_;
  bool is_replayed_ = false;

  std::vector<DerivedWeights::Handle> derived_;

  // The feeds, the derived weights, the outputs, then three for each arena's device, then the
  // constants.
  std::vector<std::byte*> bases_;
  std::vector<std::byte*> relocated_for_;
  std::vector<Address> addresses_;  // For each step: inputs, outputs, scratch, counters.
  std::vector<void*> pointers_;
  std::vector<DType> storage_;  // Of each step's inputs and outputs.
  std::vector<KernelCall> calls_;
  RecentlyUsed<Recordings, 8> recordings_;
};

}  // namespace doppio
