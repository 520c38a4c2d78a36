// A loop that reads only a slice of another's result, or some elements by index, computes those.

#include <algorithm>

#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/inline_input.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// A view of a dense root, in the root's coordinates.
struct Slicing {
  Ints starts;             // For each of the root's dimensions.
  std::vector<int> along;  // For each of the view's: which of those it moves along, or -1,
  Ints steps;              // and how far.
};

// Nothing if a step of the view could carry from one dimension of the root into the next.
std::optional<Slicing> SlicingOf(const Value& view, const Value& root) {
  if (SizeOf(view.spec.dtype) != SizeOf(root.spec.dtype)) return std::nullopt;
  const Shape& shape = root.spec.shape;
  Slicing slicing = {Ints(shape.size()), std::vector<int>(view.spec.rank(), -1),
                     Ints(view.spec.rank())};
  for (size_t r = 0; r < shape.size(); ++r)
    slicing.starts[r] = shape[r] == 1 ? 0 : view.offset / root.strides[r] % shape[r];
  Ints lowest = slicing.starts;
  Ints highest = slicing.starts;
  for (int d = 0; d < view.spec.rank(); ++d) {
    const int64_t stride = view.strides[d];
    if (view.spec.shape[d] == 1 || stride == 0) continue;
    int& r = slicing.along[d];
    const auto holds = [&] {
      return stride % root.strides[r] == 0 && std::abs(stride) < root.strides[r] * shape[r];
    };
    for (r = 0; r < root.spec.rank() && (shape[r] == 1 || !holds());) ++r;
    if (r == root.spec.rank()) return std::nullopt;
    slicing.steps[d] = stride / root.strides[r];
    (stride < 0 ? lowest : highest)[r] += slicing.steps[d] * (view.spec.shape[d] - 1);
    if (lowest[r] < 0 || highest[r] >= shape[r]) return std::nullopt;
  }
  return slicing;
}

class ReadingThrough {
 public:
  explicit ReadingThrough(Graph& graph) : graph_(graph), uses_(graph) {}

  // A producer has taken in its own producers by the time that its readers take it in.
  void Run() {
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (TryToDissolve(n)) graph_.nodes[n].outputs.clear();
    }
    std::erase_if(graph_.nodes,
                  [](const Node& node) { return node.is<Loop>() && node.outputs.empty(); });
  }

 private:
  // Whether all its readers can compute what they read, for less than it costs to store.
  bool TryToDissolve(int n) {
    const Node& producer = graph_.nodes[n];
    if (!producer.is<Loop>() || producer.outputs.size() != 1 || producer.reduces() ||
        producer.left_alone || producer.inputs.empty() || !producer.loop().affines.empty() ||
        producer.is_indexed() || producer.may_fail()) {
      return false;
    }
    const ValueId root = producer.outputs[0];
    const int64_t size = graph_.values[root].spec.size();
    if (uses_.is_output(root) || size == 0 || uses_.reads(root).size() > kMostReads) return false;

    std::vector<int> readers;
    double loads = 0;
    for (const Uses::Read& read : uses_.reads(root)) {
      if (readers.empty() || readers.back() != read.node) readers.push_back(read.node);
    }
    for (const int r : readers) {
      const Node& reader = graph_.nodes[r];
      if (!reader.is<Loop>()) return false;
      size_t copies = 0;
      for (const Instruction& load : reader.code()) {
        if (!load.reads_input() || graph_.root_id(reader.inputs[load.immediate]) != root) continue;
        if (!SlicingOf(graph_.values[reader.inputs[load.immediate]], graph_.values[root]))
          return false;
        const bool is_partial =
            load.is_indexed() || graph_.values[reader.inputs[load.immediate]].spec.size() < size;
        if (!is_partial) return false;
        loads += static_cast<double>(NumElements(reader.loop().domain) *
                                     (load.is_indexed() ? producer.inputs.size() : 1));
        ++copies;
      }
      if (reader.code().size() + copies * producer.code().size() > kMaxInstructions ||
          reader.inputs.size() + reader.outputs.size() + copies * producer.inputs.size() >
              kMaxFusedOperands) {
        return false;
      }
    }
    const double cost = Cost(producer.loop().program) + 1;
    if (readers.empty() || loads * cost > static_cast<double>(size) * (cost + kStoreCost))
      return false;

    for (const int r : readers) {
      Node& reader = graph_.nodes[r];
      const auto reads_root = [&](ValueId id) { return graph_.root_id(id) == root; };
      for (auto input = reader.inputs.begin();
           (input = std::ranges::find_if(reader.inputs, reads_root)) != reader.inputs.end();) {
        const size_t i = input - reader.inputs.begin();
        InlineInput(graph_, reader, i, SliceFor(producer, *input, reader.loop().inputs[i]));
      }
      std::vector<int> operators;
      std::ranges::set_union(producer.operators, reader.operators, std::back_inserter(operators));
      reader.operators = std::move(operators);
    }
    return true;
  }

  // The producer, with each input cut as this view cuts its result.
  Node SliceFor(Node slice, ValueId view, const AxisMap& map) {
    Loop& loop = slice.loop();
    const Slicing slicing = SlicingOf(graph_.values[view], graph_.root(view)).value();
    const Shape shape = graph_.values[view].spec.shape;
    for (size_t i = 0; i < slice.inputs.size(); ++i) {
      const Value& input = graph_.values[slice.inputs[i]];
      const BlobId blob = input.blob;
      const Strides in_domain = StepsInDomain(input.strides, loop.inputs[i], loop.domain.size());
      const auto step = [&](size_t r) {
        return loop.outputs[0][r] == kNoAxis ? 0 : in_domain[loop.outputs[0][r]];
      };
      int64_t offset = 0;
      for (size_t r = 0; r < slicing.starts.size(); ++r) offset += slicing.starts[r] * step(r);
      Strides strides(shape.size());
      for (size_t d = 0; d < shape.size(); ++d)
        strides[d] = slicing.along[d] < 0 ? 0 : slicing.steps[d] * step(slicing.along[d]);
      slice.inputs[i] = graph_.AddView(slice.inputs[i], {StorageOf(input.spec.dtype), shape},
                                       std::move(strides), offset);
      graph_.values[slice.inputs[i]].blob = blob;
      loop.inputs[i] = map;
    }
    return slice;
  }

  static constexpr size_t kMostReads = 16;

  Graph& graph_;
  const Uses uses_;
};

}  // namespace

void ReadThroughViews(Graph& graph) { ReadingThrough(graph).Run(); }

}  // namespace doppio
