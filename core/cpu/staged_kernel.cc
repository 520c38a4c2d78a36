#include "doppio/core/cpu/staged_kernel.h"

#include <algorithm>
#include <numeric>
#include <variant>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/engine.h"
#include "doppio/core/cpu/indexed_copy.h"
#include "doppio/core/cpu/plain_kernel.h"
#include "doppio/core/cpu/threads.h"
#include "doppio/core/cpu/traffic.h"
#include "doppio/core/loop/stages.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kBlockElements = 16 << 10;
// A block that cuts the innermost dimension takes at least a cache line of it, and prefers more.
constexpr int64_t kNarrowestBlock = 16;
constexpr int64_t kWideBlock = 64;
constexpr int64_t kSecondLevelElements = 64 << 10;
constexpr int64_t kLargestBlock = 2 << 20;

// The loop is cut along one dimension. A block has one place of the kept dimensions before it.
struct Blocking {
  Shape box;
  size_t cut = 0;
  int64_t count = 1;
};

Blocking ChooseBlocks(const LoopNest& nest) {
  Blocking blocks = {nest.sizes};
  int64_t elements = 1;
  for (size_t d = 0; d < nest.sizes.size(); ++d)
    elements *= (nest.row & AxisBit(d)) != 0 ? nest.sizes[d] : 1;
  for (size_t d = nest.sizes.size(); d-- > 0;) {
    if ((nest.row & AxisBit(d)) != 0) continue;
    const int64_t size = nest.sizes[d];
    int64_t most = blocks.count > 1 ? 1 : std::max<int64_t>(kBlockElements / elements, 1);
    if (d + 1 == nest.sizes.size())
      most =
          std::max(most, std::clamp(kSecondLevelElements / elements, kNarrowestBlock, kWideBlock));
    // Sixteen rows of any length are whole cache lines.
    if (most > kNarrowestBlock && most < size) most -= most % kNarrowestBlock;
    blocks.box[d] = std::min(most, size);
    if (blocks.count == 1) blocks.cut = d;
    blocks.count *= DivideUp(size, blocks.box[d]);
    elements *= blocks.box[d];
  }
  return blocks;
}

// The stages, for blocks of one shape.
class BlockProgram {
 public:
  BlockProgram(Stages stages, bool streams) : stages_(std::move(stages)) {
    for (const Stages::Stage& stage : stages_.list) {
      const std::optional<PlainNest> plain = AsPlain(stage.nest);
      if (!plain) {
        kernels_.emplace_back(IndexedCopy(stage.nest, 1));
        continue;
      }
      const bool is_last = &stage == &stages_.list.back() && !plain->row;
      const auto& kernel = std::get<PlainKernel>(kernels_.emplace_back(
          PlainKernel(*plain, 1, streams && is_last ? Traffic::kStreamed : Traffic::kCached)));
      scratch_bytes_ = std::max(scratch_bytes_, kernel.scratch_bytes());
      passes_ += kernel.passes() * NumElements(plain->sizes);
    }
  }

  int64_t scratch_bytes() const {
    return RoundUp(stages_.temporary_bytes + scratch_bytes_, kGranule);
  }
  // The elements that all its ops make together.
  int64_t passes() const { return passes_; }

  // The call has the addresses of the block, and `shifts` moves each affine function there.
  void Run(const KernelCall& call, const int64_t* shifts, const Lookaheads& ahead) const {
    std::array<void*, Stages::kMostOperands> inputs;
    std::array<void*, Stages::kMostOperands> outputs;
    const KernelCall inner = {inputs.data(), outputs.data(),
                              static_cast<std::byte*>(call.scratch) + stages_.temporary_bytes,
                              nullptr, call.status};
    const auto address = [&](int operand) { return stages_.AddressOf(operand, call); };
    Block block = {shifts, nullptr, ahead};
    for (size_t i = 0; i < kernels_.size(); ++i) {
      const Stages::Stage& stage = stages_.list[i];
      std::ranges::transform(stage.inputs, inputs.begin(), address);
      std::ranges::transform(stage.outputs, outputs.begin(), address);
      block.affines = stage.affines.data();
      if (const auto* plain = std::get_if<PlainKernel>(&kernels_[i])) {
        (*plain)(inner, &block);
      } else {
        std::get<IndexedCopy>(kernels_[i])(inner);
      }
    }
  }

 private:
  Stages stages_;
  std::vector<std::variant<PlainKernel, IndexedCopy>> kernels_;
  int64_t scratch_bytes_ = 0;
  int64_t passes_ = 0;
};

class BlockKernel {
 public:
  BlockKernel(const LoopNest& nest, Blocking blocks, Stages stages, KernelResources& resources)
      : sizes_(nest.sizes),
        blocks_(std::move(blocks)),
        operands_(nest.inputs),
        affines_(nest.affines),
        num_inputs_(nest.inputs.size()) {
    operands_.insert(operands_.end(), nest.outputs.begin(), nest.outputs.end());
    const int64_t bytes = TouchedBytes(sizes_, operands_);
    streams_ = bytes >= kMinStreamedBytes;
    programs_.emplace_back(std::move(stages), streams_);
    if (const int64_t rest = sizes_[blocks_.cut] % blocks_.box[blocks_.cut]; rest > 0) {
      Shape edge = blocks_.box;
      edge[blocks_.cut] = rest;
      programs_.emplace_back(SplitIntoStages(nest, edge, Cuts::kPlainAndShared), streams_);
    }
    if (bytes >= kMinPrefetchedBytes) ChooseFetched();

    const int64_t work = WorkOf(nest);
    threads_ = work >= kMinParallelWork ? resources.threads() : 1;
    const int busy = BusyThreads(threads_, blocks_.count);
    jobs_ = std::min(busy * std::clamp<int64_t>(work / kJobWork / busy, 1, kMaxJobsPerThread),
                     blocks_.count);
    table_bytes_ = RoundUp(
        std::ssize(operands_) * sizeof(void*) + std::ssize(affines_) * sizeof(int64_t), kGranule);
    thread_bytes_ = table_bytes_ +
                    std::max(programs_.front().scratch_bytes(), programs_.back().scratch_bytes());
    resources.ReserveScratch(busy * thread_bytes_);
  }

  void operator()(const KernelCall& call) const {
    if (jobs_ == 1 || threads_ == 1) return RunBlocks(call, 0, 0, blocks_.count);
    Balance(threads_, jobs_, [&](int thread, Queues::Taker& jobs) {
      while (const std::optional<int64_t> job = jobs.Next())
        RunBlocks(call, thread, ShareStart(blocks_.count, jobs_, *job),
                  ShareStart(blocks_.count, jobs_, *job + 1));
    });
  }

 private:
  struct Fetched {
    size_t operand;
    int64_t block_bytes;
    size_t bytes_per_granule;
  };

  // The ops fetch the next block of the first tensors in which it is one run of memory.
  void ChooseFetched() {
    constexpr int64_t kLeastStep = 8;
    const int64_t elements = NumElements(blocks_.box);
    const int64_t passes = std::max(programs_[0].passes(), elements);
    for (size_t i = 0; i < (streams_ ? num_inputs_ : operands_.size()); ++i) {
      const Access& access = operands_[i];
      if (fetched_.size() == Lookaheads().size() || elements > kSecondLevelElements ||
          !IsContiguous(blocks_.box, access.strides) || !IsContiguous(sizes_, access.strides))
        continue;
      const int64_t bytes = elements * static_cast<int64_t>(SizeOf(access.dtype));
      fetched_.push_back(
          {i, bytes, static_cast<size_t>(RoundUp(bytes * kGranule / passes, kLeastStep))});
    }
  }

  void RunBlocks(const KernelCall& call, int thread, int64_t begin, int64_t end) const {
    std::byte* const scratch = static_cast<std::byte*>(call.scratch) + thread * thread_bytes_;
    auto* const addresses = reinterpret_cast<void**>(scratch);
    auto* const shifts = reinterpret_cast<int64_t*>(addresses + operands_.size());
    const KernelCall moved = {addresses, addresses + num_inputs_, scratch + table_bytes_, nullptr,
                              call.status};
    const Shape& box = blocks_.box;
    Coordinates origin;
    int64_t rest = begin;
    for (size_t d = box.size(); d-- > 0;) {
      const int64_t count = DivideUp(sizes_[d], box[d]);
      origin[d] = rest % count * box[d];
      rest /= count;
    }
    const auto offset = [&](const Strides& steps) {
      return std::inner_product(steps.begin(), steps.end(), origin.begin(), int64_t{0});
    };

    for (int64_t block = begin; block < end; ++block) {
      for (size_t i = 0; i < operands_.size(); ++i) {
        void* const first = i < num_inputs_ ? call.inputs[i] : call.outputs[i - num_inputs_];
        addresses[i] =
            static_cast<std::byte*>(first) +
            offset(operands_[i].strides) * static_cast<int64_t>(SizeOf(operands_[i].dtype));
      }
      for (size_t i = 0; i < affines_.size(); ++i) shifts[i] = offset(affines_[i].steps);
      Lookaheads ahead{};
      for (size_t i = 0; i < fetched_.size(); ++i) {
        const auto& [operand, bytes, rate] = fetched_[i];
        ahead[i] = {static_cast<std::byte*>(addresses[operand]) + bytes, rate};
      }
      const bool is_edge = origin[blocks_.cut] + box[blocks_.cut] > sizes_[blocks_.cut];
      programs_[is_edge ? 1 : 0].Run(moved, shifts, ahead);
      for (size_t d = box.size(); d-- > 0 && (origin[d] += box[d]) >= sizes_[d];) origin[d] = 0;
    }
    if (streams_) FindMoves().finish_streams();
  }

  Shape sizes_;
  Blocking blocks_;
  std::vector<Access> operands_;  // The inputs, then the outputs.
  std::vector<Affine> affines_;
  size_t num_inputs_;
  std::vector<BlockProgram> programs_;  // For a whole block, and for one at the edge.
  std::vector<Fetched> fetched_;
  bool streams_;
  int threads_;
  int64_t jobs_;
  int64_t table_bytes_;
  int64_t thread_bytes_;
};

}  // namespace

Kernel PrepareStages(const LoopNest& nest, KernelResources& resources) {
  Blocking blocks = ChooseBlocks(nest);
  const int64_t elements = NumElements(blocks.box);
  if (elements > kLargestBlock)
    return ChainStages(SplitIntoStages(nest, nest.sizes, Cuts::kPlain), resources, PrepareLoop);

  const bool are_few =
      blocks.count == 1 || (blocks.count < resources.threads() && elements > kSecondLevelElements);
  if (!are_few) {
    Stages stages = SplitIntoStages(nest, blocks.box, Cuts::kPlainAndShared);
    const auto is_a_pass = [&](const Stages::Stage& stage) {
      return NumElements(stage.nest.sizes) == elements;
    };
    if (std::ranges::count_if(stages.list, is_a_pass) > 1)
      return BlockKernel(nest, std::move(blocks), std::move(stages), resources);
  }
  return ChainStages(SplitIntoStages(nest, nest.sizes, Cuts::kPlainAndShared), resources,
                     PrepareLoop);
}

}  // namespace doppio::cpu
