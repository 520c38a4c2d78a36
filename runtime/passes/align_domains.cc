// Loops that see one tensor in different shapes, such as channels and groups of them, can fuse once
// each has split its axes wherever another has a boundary.

#include <algorithm>
#include <map>
#include <set>

#include "doppio/runtime/passes/passes.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

constexpr size_t kMostAlignedAxes = 12;

// The strides of a value's dimensions that move.
std::set<int64_t> Boundaries(const Value& value) {
  std::set<int64_t> strides;
  for (int d = 0; d < value.spec.rank(); ++d) {
    if (value.spec.shape[d] > 1 && value.strides[d] != 0) strides.insert(value.strides[d]);
  }
  return strides;
}

class Aligner {
 public:
  explicit Aligner(Graph& graph) : graph_(graph) {
    for (int n = 0; n < std::ssize(graph.nodes); ++n) {
      const Node& node = graph.nodes[n];
      if (!node.is<Loop>()) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) Note({n, false, i});
      for (size_t i = 0; i < node.outputs.size(); ++i) Note({n, true, i});
    }
  }

  void Run() {
    while (!open_.empty()) Align(open_.extract(open_.begin()).value());
    graph_.ResolveAll();
  }

 private:
  struct Operand {
    int node;
    bool is_output;
    size_t index;
  };

  ValueId& IdOf(const Operand& operand) {
    Node& node = graph_.nodes[operand.node];
    return (operand.is_output ? node.outputs : node.inputs)[operand.index];
  }
  AxisMap& MapOf(const Operand& operand) {
    Loop& loop = graph_.nodes[operand.node].loop();
    return (operand.is_output ? loop.outputs : loop.inputs)[operand.index];
  }

  // Tensors go by the roots that they had at the start.
  void Note(const Operand& operand) {
    const Value& value = graph_.values[IdOf(operand)];
    if (IsIndexed(MapOf(operand))) return;
    const Value& root = graph_.values[value.root];
    if (value.root != IdOf(operand)) {
      if (value.offset != 0 || SizeOf(value.spec.dtype) != SizeOf(root.spec.dtype) ||
          !Walk{value.spec.shape, value.strides}.Covers(root))
        return;
      if (Boundaries(value) != Boundaries(root)) open_.insert(value.root);
    }
    operands_[value.root].push_back(operand);
    tensors_[operand.node].push_back(value.root);
  }

  void Align(ValueId tensor) {
    const std::vector<Operand>& operands = operands_[tensor];
    std::set<int64_t> all;
    for (const Operand& operand : operands) {
      const Value& value = graph_.values[IdOf(operand)];
      if (!Walk{value.spec.shape, value.strides}.Covers(graph_.values[tensor])) return;
      all.merge(Boundaries(value));
    }
    if (std::ranges::adjacent_find(
            all, [](int64_t inner, int64_t outer) { return outer % inner != 0; }) != all.end())
      return;

    for (const Operand& operand : operands) {
      for (const int64_t boundary : all) {
        const Value& value = graph_.values[IdOf(operand)];
        for (int d = 0; d < value.spec.rank(); ++d) {
          if (value.strides[d] == 0 || boundary <= value.strides[d] ||
              boundary >= value.strides[d] * value.spec.shape[d])
            continue;
          Split(operand.node, MapOf(operand)[d], boundary / value.strides[d]);
          break;
        }
      }
    }
  }

  // Makes two of an axis, of which the second has the size `inner`.
  void Split(int n, int axis, int64_t inner) {
    Node& node = graph_.nodes[n];
    Loop& loop = node.loop();
    const auto has_scales = [&](ValueId id) {
      return graph_.values[id].spec.quantization.axis >= 0;
    };
    if (loop.domain.size() >= kMostAlignedAxes || std::ranges::any_of(node.inputs, has_scales) ||
        std::ranges::any_of(node.outputs, has_scales))
      return;

    loop.domain[axis] /= inner;
    loop.domain.insert(loop.domain.begin() + axis + 1, inner);
    loop.row = (loop.row & (AxisBit(axis + 1) - 1)) | (loop.row >> axis << (axis + 1));
    for (Affine& affine : loop.affines) {
      affine.steps.insert(affine.steps.begin() + axis, affine.steps[axis] * inner);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) SplitOperand({n, false, i}, axis, inner);
    for (size_t i = 0; i < node.outputs.size(); ++i) SplitOperand({n, true, i}, axis, inner);
    open_.insert(tensors_[n].begin(), tensors_[n].end());
  }

  void SplitOperand(const Operand& operand, int axis, int64_t inner) {
    AxisMap& map = MapOf(operand);
    ValueId& id = IdOf(operand);
    graph_.Resolve(id);
    Value split = graph_.values[id];
    for (size_t d = map.size(); d-- > 0;) {
      if (map[d] > axis) ++map[d];
      if (map[d] != axis) continue;
      const auto next = static_cast<ptrdiff_t>(d) + 1;
      map.insert(map.begin() + next, axis + 1);
      split.spec.shape[d] /= inner;
      split.spec.shape.insert(split.spec.shape.begin() + next, inner);
      split.strides.insert(split.strides.begin() + next, split.strides[d]);
      split.strides[d] *= inner;
    }
    if (split.spec.rank() == graph_.values[id].spec.rank()) return;
    if (operand.is_output) {
      const ValueId root = graph_.AddRoot(std::move(split));
      graph_.Alias(std::exchange(id, root), root);
    } else {
      const ValueId view = graph_.AddView(id, std::move(split.spec), std::move(split.strides), 0);
      graph_.values[view].blob = split.blob;
      id = view;
    }
  }

  Graph& graph_;
  std::map<ValueId, std::vector<Operand>> operands_;  // Those that take all of each tensor.
  std::map<int, std::vector<ValueId>> tensors_;       // Which those are, for each node.
  std::set<ValueId> open_;
};

}  // namespace

void AlignDomains(Graph& graph) { Aligner(graph).Run(); }

}  // namespace doppio
