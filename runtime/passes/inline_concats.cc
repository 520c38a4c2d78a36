// A concatenation that one loop reads becomes a choice among its parts, which then fuses.

#include <algorithm>
#include <map>

#include "doppio/core/expr/node.h"
#include "doppio/runtime/graph/expressions.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

constexpr size_t kMostInlinedParts = 4;

// A shape of this rank that is `size` long in one dimension.
Shape LineAlong(int rank, int axis, int64_t size) {
  Shape line(rank, 1);
  line[axis] = size;
  return line;
}

class ConcatInliner {
 public:
  explicit ConcatInliner(Graph& graph)
      : graph_(graph), uses_(graph), is_inlined_(graph.nodes.size()) {}

  void Run() {
    std::map<int, std::vector<Node>> replacements;
    for (auto n = static_cast<int>(graph_.nodes.size()); n-- > 0;) {
      if (!is_inlined_[n] && IsSmallConcat(n) && IsReadByOneLoop(graph_.nodes[n].outputs[0]) &&
          NeedsACopy(graph_.nodes[n]))
        replacements[n] = AsLoops(n);
    }
    if (replacements.empty()) return;
    std::vector<Node> nodes;
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (replacements.contains(n)) std::ranges::move(replacements[n], std::back_inserter(nodes));
      if (!is_inlined_[n]) nodes.push_back(std::move(graph_.nodes[n]));
    }
    graph_.nodes = std::move(nodes);
    graph_.ResolveAll();
  }

 private:
  using Indices = std::map<int64_t, Expr>;  // By axis.

  bool IsSmallConcat(int n) const {
    const Node& node = graph_.nodes[n];
    if (!node.is<Concatenation>() || node.inputs.size() > kMostInlinedParts || node.is_derived)
      return false;
    const Value& whole = graph_.values[node.outputs[0]];
    return uses_.count(node.outputs[0]) == 1 && !uses_.is_output(node.outputs[0]) &&
           whole.appends_to == kNoBlob && kPlainTypes.contains(whole.spec.dtype) &&
           std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return graph_.values[id].spec.size() > 0; });
  }

  bool IsReadByOneLoop(ValueId whole) const {
    const auto [n, input] = uses_.reads(whole)[0];
    const Node& reader = graph_.nodes[n];
    const Value& view = graph_.values[reader.inputs[input]];
    return reader.is<Loop>() && !IsIndexed(reader.loop().inputs[input]) &&
           NumElements(reader.loop().domain) == graph_.values[whole].spec.size() &&
           Walk{view.spec.shape, view.strides}.Covers(graph_.values[whole]);
  }

  // If every producer can write its part in place, that is as good.
  bool NeedsACopy(const Node& concat) const {
    return std::ranges::any_of(concat.inputs, [&](ValueId id) {
      const Value& root = graph_.root(id);
      return root.source != Value::Source::kComputed ||
             root.spec.size() != graph_.values[id].spec.size();
    });
  }

  Expr Input(ValueId id) {
    operands_.push_back(id);
    return InputExpr(static_cast<int>(operands_.size()) - 1, graph_.values[id].spec);
  }

  // A part's elements at these indices. Padding in several dimensions is a part within a part.
  Expr Part(ValueId id, const Indices& indices) {
    const Value part = graph_.values[id];
    if (const int n = uses_.producer(part.root);
        n >= 0 && graph_.SameElements(id, part.root) && IsSmallConcat(n) &&
        indices.size() < Instruction().args.size() && !indices.contains(graph_.nodes[n].axis())) {
      return Choice(n, indices);
    }
    TensorSpec spec = part.spec;
    Ints axes;
    Exprs places;
    for (const auto& [axis, place] : indices) {
      if (part.strides[axis] == 0 || spec.shape[axis] == 1) {
        spec.shape[axis] = 1;
      } else {
        axes.push_back(axis);
        places.push_back(place);
      }
    }
    const Expr elements = Input(spec == part.spec ? id : graph_.AddView(id, spec, part.strides, 0));
    return axes.empty() ? elements : TakeAtValidPlaces(elements, axes, places);
  }

  Expr Choice(int n, Indices indices) {
    const Node& concat = graph_.nodes[n];
    is_inlined_[n] = true;
    const Shape whole = graph_.values[concat.outputs[0]].spec.shape;
    const Shape line =
        LineAlong(static_cast<int>(whole.size()), concat.axis(), whole[concat.axis()]);
    std::optional<Expr> choice;
    int64_t begin = 0;
    for (const ValueId id : concat.inputs) {
      const int64_t size = graph_.values[id].spec.shape[concat.axis()];
      indices.insert_or_assign(concat.axis(), Max(Min(Position(line) - begin, size - 1), 0));
      const Expr part = Part(id, indices);
      choice = choice ? Where(IsFrom(line, begin), part, *choice) : part;
      begin += size;
    }
    return choice.value();
  }

  // Parts of one size need no indices: they lie along a new dimension.
  Expr Stack(int n, const Shape& stacked) {
    const Node& concat = graph_.nodes[n];
    is_inlined_[n] = true;
    Shape one = stacked;
    one[concat.axis()] = 1;
    const Shape line =
        LineAlong(static_cast<int>(one.size()), concat.axis(), stacked[concat.axis()]);
    Expr choice = Reshape(Input(concat.inputs[0]), one);
    for (int64_t i = 1; i < std::ssize(concat.inputs); ++i)
      choice = Where(IsFrom(line, i), Reshape(Input(concat.inputs[i]), one), choice);
    return choice;
  }

  static Expr IsFrom(const Shape& line, int64_t place) {
    return Reshape(UpperTriangle(1, NumElements(line), place), line);
  }

  std::vector<Node> AsLoops(int n) {
    const Node& concat = graph_.nodes[n];
    const int axis = concat.axis();
    const Value whole = graph_.values[concat.outputs[0]];
    const int64_t size = graph_.values[concat.inputs[0]].spec.shape[axis];
    const bool stacks =
        whole.spec.rank() < kMaxRank &&
        std::ranges::all_of(
            concat.inputs, [&](ValueId id) { return graph_.values[id].spec.shape[axis] == size; });
    Shape shape = whole.spec.shape;
    Strides strides = whole.strides;
    if (stacks) {
      shape[axis] = size;
      shape.insert(shape.begin() + axis, std::ssize(concat.inputs));
      strides.insert(strides.begin() + axis, strides[axis] * size);
    }

    operands_.clear();
    const Expr choice = BroadcastTo(stacks ? Stack(n, shape) : Choice(n, {}), shape);
    const auto count = static_cast<int>(operands_.size());
    std::vector<Node> nodes;
    const ValueId result = AddLoops(
        graph_, nodes, {.device = concat.device, .operators = concat.operators},
        Lower({choice}, count, nullptr), count, [&](int i) { return operands_[i]; }, false)[0];
    graph_.values[result].strides = std::move(strides);
    graph_.values[result].blob = whole.blob;
    graph_.Alias(concat.outputs[0], result);
    return nodes;
  }

  Graph& graph_;
  const Uses uses_;
  std::vector<bool> is_inlined_;
  std::vector<ValueId> operands_;
};

}  // namespace

void InlineConcats(Graph& graph) {
  if (std::ranges::any_of(graph.nodes, &Node::is<Concatenation>)) ConcatInliner(graph).Run();
}

}  // namespace doppio
