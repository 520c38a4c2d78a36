#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

ValueId ContiguousConstant(const CheckedNet& net, Graph& graph, ValueId id) {
  const ValueId copy = graph.AddRootLike(id, graph.values[id].device);
  graph.values[copy].source = Value::Source::kConstant;
  graph.values[copy].steadiness = Steadiness::kSteady;
  try {
    graph.values[copy].known = graph.Known(id).Clone();
  } catch (...) {
    const int op = graph.root(id).op;
    net.Rethrow(op, graph.input_specs(op));
  }
  return copy;
}

bool HasNothingToDo(const Graph& graph, const Node& node) {
  const auto is_empty = [&](ValueId id) { return graph.values[id].spec.size() == 0; };
  const bool has_effect = node.is<KernelWork>() && node.left_alone;
  return !has_effect && std::ranges::all_of(node.outputs, is_empty);
}

// Whether the value is all of a root that the graph computes, in row-major order or in its Room.
bool FillsItsRoot(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  const Value& root = graph.root(id);
  if (root.appends_to != kNoBlob) return graph.SameElements(id, root.root);
  return root.source == Value::Source::kComputed && value.offset == 0 && value.is_contiguous() &&
         value.spec.bytes() == root.extent_bytes();
}

}  // namespace

void Materialize(const CheckedNet& net, Graph& graph) {
  std::vector<Node> nodes;
  std::unordered_map<ValueId, ValueId> contiguous;
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (AcceptsLayout(node, false, i, graph.values[input].spec, graph.values[input].strides))
        continue;
      const auto [entry, is_new] = contiguous.emplace(input, 0);
      if (is_new) {
        const bool is_constant = graph.root(input).source == Value::Source::kConstant;
        entry->second =
            is_constant ? ContiguousConstant(net, graph, input) : graph.AddCopy(input, nodes);
        if (!is_constant && node.is_derived) {
          nodes.back().is_derived = true;
          graph.values[entry->second].steadiness = graph.root(input).steadiness;
        }
      }
      input = entry->second;
    }
    nodes.push_back(std::move(node));
  }
  std::unordered_set<ValueId> taken;
  for (Graph::Output& output : graph.outputs) {
    const BlobId owner = graph.root(output.value).appends_to != kNoBlob
                             ? graph.root(output.value).blob
                             : output.blob;
    if (output.blob == owner && FillsItsRoot(graph, output.value) &&
        taken.insert(graph.root_id(output.value)).second) {
      continue;
    }
    output.value = graph.AddCopy(output.value, nodes);
  }
  graph.nodes = std::move(nodes);
}

void RemoveEmptyNodes(Graph& graph) {
  std::erase_if(graph.nodes, [&](const Node& node) { return HasNothingToDo(graph, node); });
}

}  // namespace doppio
