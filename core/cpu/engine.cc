#include "doppio/core/cpu/engine.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "doppio/core/cpu/accumulator.h"
#include "doppio/core/cpu/compiler.h"
#include "doppio/core/cpu/worker.h"
#include "doppio/core/integers.h"

namespace doppio::cpu {
namespace {

// Work is counted in bytes that steps move through the first-level cache. This is some
// microseconds of it, enough to pay for waking other threads.
constexpr int64_t kMinParallelWork = 512 << 10;
// A job of this much makes the cost of claiming it, and of a cold cache, small.
constexpr int64_t kJobWork = 4 << 20;
constexpr int64_t kMaxJobsPerThread = 16;
constexpr int64_t kMathWorkPerByte = 8;

// A reduction with few results is cut into about this many parts, whatever the thread count.
constexpr int64_t kReductionParts = 64;
// A part takes at least this many elements, and this many for each sum that it must merge.
constexpr int64_t kMinPart = 32 << 10;
constexpr int64_t kMinPartDepth = 16;

int64_t WorkOf(const LoopNest& nest) {
  int64_t work = 0;
  for (const Access& output : nest.outputs) work += SizeOf(output.dtype);
  for (const Instruction& instruction : nest.program.code) {
    if (instruction.primitive == Primitive::kConstant) continue;
    const bool is_math = instruction.primitive > Primitive::kRound;
    work += SizeOf(instruction.dtype) * (is_math ? kMathWorkPerByte : 1);
  }
  // Past this, more work changes nothing, and the product could overflow.
  constexpr int64_t kPlenty = int64_t{1} << 40;
  return work * std::min(NumElements(nest.sizes), kPlenty);
}

// Where share number `index` begins when `total` things are dealt evenly into `shares`.
int64_t ShareStart(int64_t total, int64_t shares, int64_t index) {
  return total / shares * index + std::min(index, total % shares);
}

// The work is a list of items: strips or, for a reduction, the parts of each box of its output.
class LoopKernel {
 public:
  LoopKernel(const LoopNest& nest, KernelResources& resources)
      : loop_(Compile(nest)), items_(loop_.tiling.strips()) {
    thread_bytes_ = Worker::ScratchBytes(loop_);
    if (loop_.folds != nullptr) PlanReduction();
    const int64_t work = WorkOf(nest);
    // A team of any other size would make OpenMP end and start threads.
    if (work >= kMinParallelWork && items_ > 1) threads_ = resources.threads();
    const int64_t least = loop_.masks.empty() ? 1 : 4;
    const int64_t rounds = std::clamp(work / kJobWork / threads_, least, kMaxJobsPerThread);
    jobs_ = std::min(items_, rounds * threads_);
    resources.ReserveScratch(threads_ * thread_bytes_ + items_ * partial_bytes_);
  }

  void operator()(const KernelCall& call) const {
    if (threads_ == 1) {
      RunItems(call, 0, 0, items_);
      if (parts_ > 1) MergeParts(call, 0, 1);
      return;
    }
    std::atomic<int64_t> claimed = 0;
#pragma omp parallel num_threads(threads_)
    {
      // A thread's first job is always the same, and may still be in its cache.
      const int thread = omp_get_thread_num();
      const int team = omp_get_num_threads();
      for (int64_t job = thread; job < jobs_; job = team + claimed++) {
        RunItems(call, thread, ShareStart(items_, jobs_, job), ShareStart(items_, jobs_, job + 1));
      }
      if (parts_ > 1) {
#pragma omp barrier
        MergeParts(call, thread, team);
      }
    }
  }

 private:
  void PlanReduction() {
    const Tiling& tiling = loop_.tiling;
    const int64_t boxes = tiling.strips() / tiling.reduced_strips();
    const int64_t least = std::max(kMinPart, kMinPartDepth * Accumulator::MaxSums(tiling));
    parts_ = std::clamp<int64_t>(tiling.reduced_strips() / DivideUp(least, tiling.strip_capacity()),
                                 1, DivideUp(kReductionParts, boxes));
    items_ = boxes * parts_;
    thread_bytes_ += Accumulator::ScratchBytes(loop_);
    if (parts_ > 1) partial_bytes_ = Accumulator::MaxResults(tiling) * loop_.outputs.back().size;
  }

  std::byte* ScratchOf(const KernelCall& call, int thread) const {
    return static_cast<std::byte*>(call.scratch) + thread * thread_bytes_;
  }
  std::byte* PartialOf(const KernelCall& call, int64_t item) const {
    return ScratchOf(call, threads_) + item * partial_bytes_;
  }
  void* ReducedOutput(const KernelCall& call) const {
    return call.outputs[loop_.outputs.size() - 1];
  }

  void RunItems(const KernelCall& call, int thread, int64_t begin, int64_t end) const {
    if (loop_.folds != nullptr) return ReduceItems(call, ScratchOf(call, thread), begin, end);
    Tile strip;
    loop_.tiling.Seek(strip, begin);
    Worker(loop_, call, ScratchOf(call, thread), nullptr).Run(strip, end - begin);
  }

  void ReduceItems(const KernelCall& call, std::byte* scratch, int64_t begin, int64_t end) const {
    const int64_t box_strips = loop_.tiling.reduced_strips();
    Accumulator accumulator(loop_, scratch + Worker::ScratchBytes(loop_));
    Worker worker(loop_, call, scratch, &accumulator);
    Tile strip;
    loop_.tiling.Seek(strip,
                      begin / parts_ * box_strips + ShareStart(box_strips, parts_, begin % parts_));
    for (int64_t item = begin; item < end; ++item, loop_.tiling.Advance(strip)) {
      accumulator.Start(strip);
      if (parts_ == 1) {
        worker.Run(strip, box_strips);
        accumulator.Store(strip, accumulator.Finish(), ReducedOutput(call));
      } else {
        worker.Run(strip, box_strips / parts_ + (item % parts_ < box_strips % parts_ ? 1 : 0));
        std::memcpy(PartialOf(call, item), accumulator.Finish(), partial_bytes_);
      }
    }
  }

  void MergeParts(const KernelCall& call, int thread, int team) const {
    Accumulator accumulator(loop_, ScratchOf(call, thread) + Worker::ScratchBytes(loop_));
    for (int64_t box = thread; box < items_ / parts_; box += team) {
      Tile strip;
      loop_.tiling.Seek(strip, box * loop_.tiling.reduced_strips());
      accumulator.Store(strip, accumulator.Merge(PartialOf(call, box * parts_), parts_),
                        ReducedOutput(call));
    }
  }

  CompiledLoop loop_;
  int64_t items_;
  int64_t parts_ = 1;
  int64_t jobs_ = 1;
  int64_t thread_bytes_ = 0;
  int64_t partial_bytes_ = 0;
  int threads_ = 1;
};

}  // namespace

Kernel PrepareLoop(const LoopNest& nest, KernelResources& resources) {
  return LoopKernel(nest, resources);
}

}  // namespace doppio::cpu
