#pragma once

#include <vector>

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Who writes and who reads each root of a graph, through any view, as the graph is now.
class Uses {
 public:
  struct Read {
    int node;
    size_t input;
  };

  explicit Uses(const Graph& graph) : graph_(graph), roots_(graph.values.size()) {
    for (int n = 0; n < std::ssize(graph.nodes); ++n) {
      const Node& node = graph.nodes[n];
      for (size_t i = 0; i < node.inputs.size(); ++i)
        roots_[graph.root_id(node.inputs[i])].reads.push_back({n, i});
      for (const ValueId output : node.outputs) roots_[graph.root_id(output)].producer = n;
    }
    for (int i = 0; i < std::ssize(graph.outputs); ++i)
      roots_[graph.root_id(graph.outputs[i].value)].outputs.push_back(i);
  }

  const Graph& graph() const { return graph_; }
  const std::vector<Read>& reads(ValueId root) const { return roots_[root].reads; }
  // These three are -1 if there is none: two nodes, and an output of the graph.
  int producer(ValueId root) const { return roots_[root].producer; }
  int last_reader(ValueId root) const { return reads(root).empty() ? -1 : reads(root).back().node; }
  int output(ValueId root) const { return is_output(root) ? roots_[root].outputs.back() : -1; }
  bool is_output(ValueId root) const { return !roots_[root].outputs.empty(); }
  // Being an output of the graph counts as one.
  int count(ValueId root) const {
    return static_cast<int>(reads(root).size() + roots_[root].outputs.size());
  }
  // By root, for a pass that changes them.
  std::vector<int> Counts() const {
    std::vector<int> counts(roots_.size());
    for (ValueId root = 0; root < std::ssize(counts); ++root) counts[root] = count(root);
    return counts;
  }

 private:
  struct Root {
    int producer = -1;
    std::vector<Read> reads;
    std::vector<int> outputs;
  };

  const Graph& graph_;
  std::vector<Root> roots_;
};

}  // namespace doppio
