#include "doppio/runtime/passes/patterns.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "doppio/runtime/graph/expand.h"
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

 private:
  static constexpr const char* kTooLate = "a pattern's operator asked for more than its inputs";

  ValueId On(int index, Device /*device*/) override { return inputs_[index]; }
  ValueId OnDevice(ValueId value, Device /*device*/) override { return value; }
  void DropNodesFrom(size_t first) override { graph_.nodes.resize(first); }
  Tensor Values(int /*index*/) override { Fail(kTooLate); }
  Tensor ValuesOf(ValueId /*value*/) override { Fail(kTooLate); }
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
  std::map<ValueId, int> reads;
  for (std::vector<int> open = {last}; !open.empty();) {
    const Node& node = graph.nodes[open.back()];
    open.pop_back();
    for (const ValueId input : node.inputs) {
      const Value& root = graph.root(input);
      const auto is_root = [&](const Pattern::Input& in) { return in.view.root == root.root; };
      const int producer = uses.producer(root.root);
      if (producer < 0 || std::ranges::any_of(pattern.inputs, is_root)) continue;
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
std::map<int, Match> FindMatches(const Graph& graph) {
  const Uses uses(graph);
  std::map<int, Match> matches;
  std::vector<bool> is_replaced(graph.nodes.size());
  for (auto n = static_cast<int>(graph.nodes.size()); n-- > 0;) {
    const Node& last = graph.nodes[n];
    if (is_replaced[n] || last.outputs.size() != 1 || last.operators.empty() || last.is_derived)
      continue;
    const TensorSpec& result = graph.values[last.outputs[0]].spec;
    if (result.dtype != DType::kFloat32 || result.size() == 0) continue;
    std::optional<Pattern> pattern = MatchAttention(uses, last);
    if (!pattern) continue;
    Match match = {std::move(*pattern)};
    for (const int node : ReplacedNodes(uses, match.pattern, n)) {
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
  for (const auto& [view, is_negated] : match.pattern.inputs) {
    const ValueId id = graph.AddView(view.root, view.spec, view.strides, view.offset);
    graph.values[id].blob = graph.values[view.root].blob;
    inputs.push_back(is_negated ? op.Add("Not", {id}) : id);
  }
  ValueId result = op.Add(match.pattern.type, std::move(inputs), match.pattern.arguments);
  graph.nodes.back().operators.assign(match.operators.begin(), match.operators.end());
  if (!graph.values[result].is_contiguous()) result = graph.AddCopy(result, graph.nodes);
  graph.values[graph.root_id(result)].blob = graph.values[last.outputs[0]].blob;
  graph.Alias(last.outputs[0], result);
  for (const int replaced : match.operators)
    graph.notes.push_back({Graph::Note::Topic::kRewritten, replaced, match.pattern.note});
}

}  // namespace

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
}

}  // namespace doppio
