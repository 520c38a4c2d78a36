#include "doppio/core/cpu/plain_kernel.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/accumulator.h"
#include "doppio/core/cpu/threads.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kMathWorkPerByte = 8;
// A reduction with few results is cut into about this many parts, whatever the thread count.
constexpr int64_t kReductionParts = 64;
// A part takes at least this many elements, and this many for each sum that it must merge.
constexpr int64_t kMinPart = 32 << 10;
constexpr int64_t kMinPartDepth = 16;
// Threads merge the parts, this many bytes of each at a time, if there are enough bytes in all.
constexpr int64_t kMergedBytes = 1 << 10;
constexpr int64_t kMinParallelMerge = 64 << 10;

}  // namespace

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

PlainKernel::PlainKernel(const PlainNest& nest, int threads, Traffic traffic)
    : loop_(Compile(nest, traffic)), items_(loop_.tiling.strips()) {
  thread_bytes_ = Worker::ScratchBytes(loop_);
  if (loop_.folds != nullptr) PlanReduction();
  const int64_t work = WorkOf(nest);
  if (work >= kMinParallelWork && items_ > 1) threads_ = threads;
  const int64_t least = loop_.masks.empty() ? 1 : 4;
  busy_ = BusyThreads(threads_, items_);
  rounds_ = std::min(std::clamp(work / kJobWork / busy_, least, kMaxJobsPerThread), items_ / busy_);
}

void PlainKernel::operator()(const KernelCall& call, Block* block) const {
  if (threads_ == 1) {
    RunItems(call, 0, 0, items_, block);
  } else {
    Balance(threads_, busy_ * rounds_, [&](int thread, Queues::Taker& jobs) {
      while (const std::optional<int64_t> job = jobs.Next()) RunJob(call, thread, *job);
    });
  }
  if (parts_ > 1) MergeParts(call);
}

void PlainKernel::PlanReduction() {
  const Tiling& tiling = loop_.tiling;
  const int64_t boxes = tiling.strips() / tiling.reduced_strips();
  const int64_t least = std::max(kMinPart, kMinPartDepth * Accumulator::MaxResults(tiling));
  const int64_t strips = tiling.reduced_strips();
  const int64_t wanted = std::clamp<int64_t>(strips / DivideUp(least, tiling.strip_capacity()), 1,
                                             DivideUp(kReductionParts, boxes));
  // Each part is a whole branch of the sum's tree.
  part_strips_ = static_cast<int64_t>(std::bit_ceil<uint64_t>(DivideUp(strips, wanted)));
  parts_ = DivideUp(strips, part_strips_);
  items_ = boxes * parts_;
  thread_bytes_ += Accumulator::ScratchBytes(loop_);
  if (parts_ > 1) partial_bytes_ = Accumulator::MaxResults(tiling) * loop_.outputs.back().size;
}

void PlainKernel::RunJob(const KernelCall& call, int thread, int64_t job) const {
  // Under a mask the work is uneven, so each thread gets jobs from all over the loop.
  if (!loop_.masks.empty()) job = job % rounds_ * busy_ + job / rounds_;
  const int64_t jobs = busy_ * rounds_;
  RunItems(call, thread, ShareStart(items_, jobs, job), ShareStart(items_, jobs, job + 1), nullptr);
}

void PlainKernel::RunItems(const KernelCall& call, int thread, int64_t begin, int64_t end,
                           Block* block) const {
  if (loop_.folds != nullptr) return ReduceItems(call, ScratchOf(call, thread), begin, end, block);
  Tile strip;
  loop_.tiling.Seek(strip, begin);
  Worker(loop_, call, ScratchOf(call, thread), nullptr, block).Run(strip, end - begin);
}

void PlainKernel::ReduceItems(const KernelCall& call, std::byte* scratch, int64_t begin,
                              int64_t end, Block* block) const {
  const int64_t box_strips = loop_.tiling.reduced_strips();
  Accumulator accumulator(loop_, scratch + Worker::ScratchBytes(loop_));
  Worker worker(loop_, call, scratch, &accumulator, block);
  Tile strip;
  loop_.tiling.Seek(strip,
                    begin == 0 ? 0 : begin / parts_ * box_strips + begin % parts_ * part_strips_);
  for (int64_t item = begin; item < end; ++item, loop_.tiling.Advance(strip)) {
    accumulator.Start(strip);
    if (parts_ == 1) {
      worker.Run(strip, box_strips);
      StoreResults(loop_, strip, accumulator.Finish(), ReducedOutput(call));
    } else {
      worker.Run(strip, std::min(part_strips_, box_strips - item % parts_ * part_strips_));
      std::memcpy(PartialOf(call, item), accumulator.Finish(), partial_bytes_);
    }
  }
}

// Leaves each box's results in its first part, a slice at a time, and then stores them.
void PlainKernel::MergeParts(const KernelCall& call) const {
  const auto threads_for = [&](int64_t bytes) { return bytes >= kMinParallelMerge ? threads_ : 1; };
  const int64_t boxes = items_ / parts_;
  const int64_t slices = DivideUp(partial_bytes_, kMergedBytes);
  Share(threads_for(items_ * partial_bytes_), boxes * slices, [&](int, int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      const int64_t at = slice % slices * kMergedBytes;
      MergeSlice(PartialOf(call, slice / slices * parts_) + at,
                 std::min(kMergedBytes, partial_bytes_ - at) / loop_.outputs.back().size);
    }
  });
  Share(threads_for(boxes * partial_bytes_), boxes, [&](int, int64_t begin, int64_t end) {
    for (int64_t box = begin; box < end; ++box) {
      Tile strip;
      loop_.tiling.Seek(strip, box * loop_.tiling.reduced_strips());
      StoreResults(loop_, strip, PartialOf(call, box * parts_), ReducedOutput(call));
    }
  });
}

void PlainKernel::MergeSlice(std::byte* first, int64_t count) const {
  for (int64_t step = 1; step < parts_; step *= 2) {
    for (int64_t part = 0; part + step < parts_; part += 2 * step) {
      std::byte* const to = first + part * partial_bytes_;
      loop_.folds->combine(to, to + step * partial_bytes_, count, {});
    }
  }
}

}  // namespace doppio::cpu
