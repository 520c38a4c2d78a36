#pragma once

#include <utility>

#include "doppio/runtime/graph/graph.h"

// Each pass serves both devices. None changes a bit of a pointwise result.

namespace doppio {

// Makes constants of fills and of arithmetic on shapes, and writes single constants into the loops
// that read them.
void FoldConstants(Graph& graph);

// Makes the output of a plain copy a view of its input.
void ForwardCopies(Graph& graph);

void MergeCommonSubexpressions(Graph& graph);

void RemoveDeadNodes(Graph& graph);

// Has a loop read a root where it read a transposed or broadcast view of it, so that the two can
// fuse.
void AbsorbViews(Graph& graph);

// Joins connected loops.
void Fuse(Graph& graph);

// Adds the copies without which the graph cannot run: kernels read contiguous memory, and each
// output of the graph is contiguous memory of its own. Drops the nodes that have nothing to do.
void Materialize(Graph& graph);

// Prunes a loop node's program, and its inputs with it.
inline void PruneNode(Node& node) {
  std::vector<ValueId> inputs = Prune(node.loop);
  for (ValueId& input : inputs) input = node.inputs[input];
  node.inputs = std::move(inputs);
}

// Takes out the nodes for which `reason` returns a text, in order, and notes why.
template <class Reason>
void RemoveNodesIf(Graph& graph, Reason reason) {
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    if (const char* text = reason(node)) {
      for (const int op : node.operators) graph.notes.push_back({.op = op, .text = text});
    } else {
      nodes.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
