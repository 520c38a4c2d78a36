#include "doppio/runtime/passes/memory_layout.h"

#include <algorithm>

#include "doppio/core/backend/abilities.h"
#include "doppio/core/base/integers.h"
#include "doppio/runtime/graph/prepare.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/pack_intervals.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// State of this size can take turns between two tensors at no cost.
constexpr size_t kSmallStateBytes = 64 << 10;

// Whether a node still works if its output number `index` lies where the root `victim` does.
bool MayOverwrite(const Graph& graph, const Node& node, size_t index, ValueId victim) {
  const Value& output = graph.values[node.outputs[index]];
  const bool reduces = node.reduces() && output.spec.size() != NumElements(node.loop().domain);
  if (node.is<Transfer>() || node.is<Bundle>() || reduces || output.root != node.outputs[index])
    return false;
  if (node.reduces() && Phases(node.loop().program)[node.loop().program.results[index]] <
                            LastPhase(NestOf(graph, node)))
    return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = graph.values[node.inputs[i]];
    if (input.root != victim) continue;
    if (node.is<Loop>() && IsIndexed(node.loop().inputs[i])) return false;
    if (input.offset != 0 || SizeOf(input.spec.dtype) != SizeOf(output.spec.dtype)) return false;
    const size_t rank = node.is<Loop>() ? node.loop().domain.size() : 0;
    const bool is_safe = node.is<KernelWork>()
                             ? std::ranges::count(node.kernel()->schema->in_place,
                                                  std::pair<int, int>(i, index)) > 0 &&
                                   input.is_contiguous()
                             : StepsInDomain(input.strides, node.loop().inputs[i], rank) ==
                                   StepsInDomain(output.strides, node.loop().outputs[index], rank);
    if (!is_safe) return false;
  }
  return true;
}

// Makes the smallest intervals, up to `budget` bytes of them, last through all steps on their
// side of the peak, to which they so add nothing.
std::vector<Interval> WithSmallOnesApart(std::vector<Interval> intervals, size_t budget, int peak,
                                         int steps) {
  std::vector<Interval*> by_size;
  by_size.reserve(intervals.size());
  for (Interval& interval : intervals) by_size.push_back(&interval);
  std::ranges::stable_sort(by_size, {}, &Interval::bytes);
  size_t spent = 0;
  for (Interval* interval : by_size) {
    spent += interval->bytes;
    if (spent > budget) break;
    interval->first = interval->first > peak ? peak + 1 : 0;
    interval->last = interval->last < peak ? peak - 1 : steps;
  }
  return intervals;
}

// Branches can only run side by side if they share no memory. The smallest intervals, whose
// kernels are those that leave the GPU idle, stay apart as far as the arena then stays within a
// tenth of what is alive, or from 64 KiB to 16 MiB of it.
Packing PackForOverlap(const std::vector<Interval>& intervals, Peak peak, int steps) {
  const size_t limit = peak.bytes + std::clamp(peak.bytes / 10, size_t{64} << 10, size_t{16} << 20);
  Packing tight = Pack(intervals);
  if (tight.bytes >= limit) return tight;
  Packing apart = Pack(WithSmallOnesApart(intervals, limit - tight.bytes, peak.step, steps));
  return apart.bytes <= limit ? apart : tight;
}

class Arranger {
 public:
  Arranger(const Graph& graph, bool may_be_stopped)
      : graph_(graph),
        uses_(graph),
        last_check_(LastNodeThatMayFail(graph)),
        may_be_stopped_(may_be_stopped),
        buffer_of_(graph.values.size(), -1) {
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
      const Value& value = graph.values[id];
      if (value.source == Value::Source::kBlob) feeds_[{value.blob, value.device}] = id;
    }
  }

  MemoryLayout Arrange(std::span<const size_t> scratch_bytes) && {
    std::vector<size_t> scratch_buffers;
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      for (size_t i = 0; i < node.outputs.size(); ++i) Assign(n, i);
      scratch_buffers.push_back(buffers_.size());
      buffers_.push_back({node.device, {n, n, scratch_bytes[n]}});
    }
    MemoryLayout layout;
    for (const Buffer& buffer : buffers_) layout.arenas[buffer.device];
    for (auto& [device, arena] : layout.arenas) arena = PackArena(device);
    for (const size_t buffer : scratch_buffers)
      layout.scratch_offsets.push_back(buffers_[buffer].place.offset);
    layout.places.resize(graph_.values.size());
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      layout.places[id] = buffer_of_[id] >= 0 ? buffers_[buffer_of_[id]].place
                                              : MemoryLayout::Place{uses_.output(id)};
    }
    FindOverwrites(layout);
    return layout;
  }

 private:
  // Memory that one root holds, or several in turn, each written over the last.
  struct Buffer {
    Device device;
    Interval interval;
    MemoryLayout::Place place{};
    size_t first_output = 0;  // Which output of its first step it is.
    ValueId holder = -1;
  };

  void Assign(int n, size_t index) {
    // The parts of a concatenation are written in turn, each through a view.
    const ValueId id = graph_.root_id(graph_.nodes[n].outputs[index]);
    const Value& value = graph_.values[id];
    if (buffer_of_[id] < 0) buffer_of_[id] = FindVictim(n, index);
    if (buffer_of_[id] < 0) {
      buffer_of_[id] = static_cast<int>(buffers_.size());
      buffers_.push_back({value.device, {n, n, value.extent_bytes()}, {}, index});
    }
    Buffer& buffer = buffers_[buffer_of_[id]];
    buffer.holder = id;
    buffer.interval.last = std::max(n, uses_.last_reader(id));
    buffer.place.output = uses_.output(id);
  }

  // Whether the root can lie over the old value of the blob that it becomes, if its memory is first
  // written as output `index` of step n.
  bool MayReplaceBlob(ValueId root, int n, size_t index) const {
    if (!uses_.is_output(root)) return true;
    const Value& value = graph_.values[root];
    const Graph::Output& output = graph_.outputs[uses_.output(root)];
    const bool keeps_run_stoppable = may_be_stopped_ && !AbilitiesOf(value.device).is_queued &&
                                     value.spec.bytes() <= kSmallStateBytes;
    if (output.replaces_state && (n <= last_check_ || keeps_run_stoppable)) return false;
    const auto old = feeds_.find({output.blob, value.device});
    return old == feeds_.end() || uses_.last_reader(old->second) < n ||
           (uses_.last_reader(old->second) == n &&
            MayOverwrite(graph_, graph_.nodes[n], index, old->second));
  }

  int FindVictim(int n, size_t index) const {
    const Node& node = graph_.nodes[n];
    const Value& output = graph_.values[node.outputs[index]];
    for (const ValueId input : node.inputs) {
      const ValueId root = graph_.root_id(input);
      if (buffer_of_[root] < 0 || uses_.last_reader(root) != n || uses_.is_output(root)) continue;
      const Buffer& buffer = buffers_[buffer_of_[root]];
      // An update in place is worth more: without it, its blob needs two tensors.
      if (MayReplaceBlob(output.root, n, index) &&
          !MayReplaceBlob(output.root, buffer.interval.first, buffer.first_output))
        continue;
      if (buffer.holder == root && buffer.interval.bytes == output.extent_bytes() &&
          graph_.values[root].alignment == output.alignment &&
          MayOverwrite(graph_, node, index, root)) {
        return buffer_of_[root];
      }
    }
    return -1;
  }

  MemoryLayout::Arena PackArena(Device device) {
    std::vector<Buffer*> buffers;
    std::vector<Interval> intervals;
    for (Buffer& buffer : buffers_) {
      if (buffer.device != device || buffer.place.output >= 0 || buffer.interval.bytes == 0)
        continue;
      buffers.push_back(&buffer);
      intervals.emplace_back(buffer.interval).bytes =
          RoundUp(static_cast<int64_t>(buffer.interval.bytes), AbilitiesOf(device).alignment);
    }
    const Peak peak = MostAlive(intervals);
    // A shape that may never come again is not worth a search.
    constexpr double kSlackOfAPassingShape = 0.5;
    const Packing packing =
        graph_.is_resized ? Pack(intervals, kSlackOfAPassingShape)
        : AbilitiesOf(device).overlaps_steps
            ? PackForOverlap(intervals, peak, static_cast<int>(graph_.nodes.size()))
            : Pack(intervals);
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i]->place.offset = packing.offsets[i];
    return {packing.bytes, peak.bytes};
  }

  void FindOverwrites(MemoryLayout& layout) const {
    layout.first_update = static_cast<int>(graph_.nodes.size());
    for (const Graph::Output& output : graph_.outputs) {
      const ValueId root = graph_.root_id(output.value);
      const Buffer* buffer = buffer_of_[root] < 0 ? nullptr : &buffers_[buffer_of_[root]];
      const bool overwrites =
          buffer == nullptr || MayReplaceBlob(root, buffer->interval.first, buffer->first_output);
      layout.overwrites_blob.push_back(overwrites);
      if (overwrites && buffer != nullptr && output.replaces_state)
        layout.first_update = std::min(layout.first_update, buffer->interval.first);
    }
  }

  const Graph& graph_;
  const Uses uses_;
  const int last_check_;
  const bool may_be_stopped_;
  std::vector<int> buffer_of_;
  std::map<std::pair<BlobId, Device>, ValueId> feeds_;
  std::vector<Buffer> buffers_;
};

}  // namespace

MemoryLayout LayOutMemory(const Graph& graph, std::span<const size_t> scratch_bytes,
                          bool may_be_stopped) {
  return Arranger(graph, may_be_stopped).Arrange(scratch_bytes);
}

}  // namespace doppio
