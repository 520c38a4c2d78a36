#include "doppio/runtime/passes/patterns.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/expr/node.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/expressions.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// Adds operators whose inputs are all on their device, and that need no input's values.
class LateOperator final : GraphSources, OperatorInputs {
 public:
  LateOperator(const CheckedNet& net, Graph& graph, const Node& like)
      : net_(net), graph_(graph), like_(like) {}

  ValueId Add(const std::string& type, std::vector<ValueId> inputs, Arguments arguments = {}) {
    inputs_ = std::move(inputs);
    std::vector<TensorSpec> specs;
    specs.reserve(inputs_.size());
    for (const ValueId id : inputs_) specs.push_back(graph_.values[id].spec);
    const auto op =
        MakeOperator(net_, like_.operators.back(),
                     {type, Strings(specs.size()), Strings(1), std::move(arguments)}, like_.device);
    return Expand(net_, graph_, *this, op, specs, *this)[0];
  }

  ValueId Compute(const PatternInput& input) {
    std::vector<ValueId> ids;
    for (const Value& view : input.views) {
      ids.push_back(graph_.AddView(view.root, view.spec, view.strides, view.offset));
      graph_.values[ids.back()].blob = graph_.values[view.root].blob;
    }
    if (!input.formula) return ids[0];
    const auto count = static_cast<int>(ids.size());
    return AddLoops(
        graph_, graph_.nodes, {.device = like_.device, .operators = like_.operators},
        Lower({*input.formula}, count, nullptr), count, [&](int i) { return ids[i]; }, false)[0];
  }

 private:
  static constexpr const char* kTooLate = "a pattern's operator asked for more than its inputs";

  ValueId On(int index, Device /*device*/) override { return inputs_[index]; }
  ValueId OnDevice(ValueId value, Device /*device*/) override { return value; }
  void DropNodesFrom(size_t first) override { graph_.nodes.resize(first); }
  Tensor Values(int /*index*/) override { Fail(kTooLate); }
  Tensor ValuesOf(ValueId /*value*/) override { Fail(kTooLate); }
  Tensor KnownValuesOf(ValueId value) override { return graph_.Known(value); }
  ValueId RunNumber(Device /*device*/) override { Fail(kTooLate); }

  const CheckedNet& net_;
  Graph& graph_;
  const Node& like_;
  std::vector<ValueId> inputs_;
};

// The nodes between a pattern's inputs and its result. There are none if anything else reads one of
// them, since that would have to run all the same.
std::set<int> ReplacedNodes(const Uses& uses, const Pattern& pattern, int last) {
  const Graph& graph = uses.graph();
  std::set<int> nodes = {last};
  std::set<ValueId> ends(pattern.unneeded.begin(), pattern.unneeded.end());
  for (const PatternInput& input : pattern.inputs) {
    for (const Value& view : input.views) ends.insert(view.root);
  }
  std::map<ValueId, int> reads;
  for (std::vector<int> open = {last}; !open.empty();) {
    const Node& node = graph.nodes[open.back()];
    open.pop_back();
    for (const ValueId input : node.inputs) {
      const Value& root = graph.root(input);
      const int producer = uses.producer(root.root);
      if (producer < 0 || ends.contains(root.root)) continue;
      if (root.known.defined() && root.spec.size() == 1) continue;  // It became an argument.
      ++reads[root.root];
      if (nodes.insert(producer).second) open.push_back(producer);
    }
  }
  const auto is_private = [&](const auto& read) { return read.second == uses.count(read.first); };
  return std::ranges::all_of(reads, is_private) ? nodes : std::set<int>();
}

struct Match {
  Pattern pattern;
  std::set<int> operators{};
};

// By their last nodes.
std::map<int, Match> FindMatches(Graph& graph) {
  const Uses uses(graph);
  std::map<int, Match> matches;
  std::vector<bool> is_replaced(graph.nodes.size());
  for (auto n = static_cast<int>(graph.nodes.size()); n-- > 0;) {
    const Node& last = graph.nodes[n];
    if (is_replaced[n] || last.outputs.size() != 1 || last.operators.empty() || last.is_derived)
      continue;
    const TensorSpec& result = graph.values[last.outputs[0]].spec;
    if (result.size() == 0) continue;
    const char* obstacle = nullptr;
    std::optional<Pattern> pattern = MatchAttention(uses, last, obstacle);
    const std::set<int> nodes = pattern ? ReplacedNodes(uses, *pattern, n) : std::set<int>();
    if (pattern && nodes.empty())
      obstacle = "it is no Attention, since more reads its scores or weights";
    if (nodes.empty()) {
      if (obstacle != nullptr)
        graph.notes.push_back({Graph::Note::Topic::kLeftAlone, last.operators[0], obstacle});
      continue;
    }
    Match match = {*std::move(pattern)};
    for (const int node : nodes) {
      is_replaced[node] = true;
      match.operators.insert(graph.nodes[node].operators.begin(),
                             graph.nodes[node].operators.end());
    }
    // One operator that computes it all has its own reasons for its formula.
    if (match.operators.size() > 1) matches.emplace(n, std::move(match));
  }
  return matches;
}

void Replace(const CheckedNet& net, Graph& graph, const Node& last, const Match& match) {
  LateOperator op(net, graph, last);
  std::vector<ValueId> inputs;
  inputs.reserve(match.pattern.inputs.size());
  for (const PatternInput& input : match.pattern.inputs) inputs.push_back(op.Compute(input));
  ValueId result = op.Add(match.pattern.type, std::move(inputs), match.pattern.arguments);
  graph.nodes.back().operators.assign(match.operators.begin(), match.operators.end());
  if (const DType dtype = graph.values[last.outputs[0]].spec.dtype;
      graph.values[result].spec.dtype != dtype) {
    PatternInput cast;
    cast.formula = Cast(cast.Read(graph.values[result]), dtype);
    result = op.Compute(cast);
  }
  if (!graph.values[result].is_contiguous()) result = graph.AddCopy(result, graph.nodes);
  graph.values[graph.root_id(result)].blob = graph.values[last.outputs[0]].blob;
  graph.Alias(last.outputs[0], result);
  for (const int replaced : match.operators)
    graph.notes.push_back({Graph::Note::Topic::kRewritten, replaced, match.pattern.note});
}

}  // namespace

Expr PatternInput::Read(Value view) {
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.strides[d] == 0) view.spec.shape[d] = 1;
  }
  views.push_back(std::move(view));
  return InputExpr(static_cast<int>(views.size()) - 1, views.back().spec);
}

void RecognizeAttention(const CheckedNet& net, Graph& graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<KernelWork>)) return;
  const std::map<int, Match> matches = FindMatches(graph);
  if (matches.empty()) return;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (int n = 0; n < std::ssize(nodes); ++n) {
    if (const auto found = matches.find(n); found != matches.end()) {
      Replace(net, graph, nodes[n], found->second);
    } else {
      graph.nodes.push_back(std::move(nodes[n]));
    }
  }
  graph.ResolveAll();
  RemoveDeadNodes(graph);
  MergeCommonSubexpressions(graph);  // Layers share their masks.
}

}  // namespace doppio
