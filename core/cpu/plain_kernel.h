#pragma once

#include "doppio/core/cpu/compiler.h"
#include "doppio/core/cpu/worker.h"
#include "doppio/core/kernel.h"

namespace doppio::cpu {

// In bytes that ops move through the first-level cache.
int64_t WorkOf(const LoopNest& nest);

// Some microseconds of work, enough to pay for waking other threads.
inline constexpr int64_t kMinParallelWork = 512 << 10;
// A job of this much makes the cost of claiming it, and of a cold cache, small.
inline constexpr int64_t kJobWork = 1 << 20;
inline constexpr int64_t kMaxJobsPerThread = 16;

// Shares a plain loop among threads. The work is a list of items: strips or, for a reduction, the
// parts of each box of its output.
class PlainKernel {
 public:
  PlainKernel(const PlainNest& nest, int threads, Traffic traffic);

  int64_t scratch_bytes() const { return busy_ * thread_bytes_ + items_ * partial_bytes_; }
  int64_t passes() const { return std::ssize(loop_.routines[0].ops); }

  // A block is for one thread alone.
  void operator()(const KernelCall& call, Block* block = nullptr) const;

 private:
  void PlanReduction();
  std::byte* ScratchOf(const KernelCall& call, int thread) const {
    return static_cast<std::byte*>(call.scratch) + thread * thread_bytes_;
  }
  std::byte* PartialOf(const KernelCall& call, int64_t item) const {
    return ScratchOf(call, busy_) + item * partial_bytes_;
  }
  void* ReducedOutput(const KernelCall& call) const {
    return call.outputs[loop_.outputs.size() - 1];
  }
  void RunJob(const KernelCall& call, int thread, int64_t job) const;
  void RunItems(const KernelCall& call, int thread, int64_t begin, int64_t end, Block* block) const;
  void ReduceItems(const KernelCall& call, std::byte* scratch, int64_t begin, int64_t end,
                   Block* block) const;
  void MergeParts(const KernelCall& call) const;
  void MergeSlice(std::byte* first, int64_t count) const;

  CompiledLoop loop_;
  int64_t items_;
  int64_t parts_ = 1;
  int64_t part_strips_ = 1;
  int64_t rounds_ = 1;  // The jobs of each busy thread.
  int64_t thread_bytes_ = 0;
  int64_t partial_bytes_ = 0;
  int threads_ = 1;
  int busy_ = 1;
};

}  // namespace doppio::cpu
