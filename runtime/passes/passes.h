#pragma once

#include <optional>
#include <utility>

#include "doppio/runtime/graph/graph.h"

// Each pass serves both devices. Only FuseLinearLayers, RecognizeAttention and LowerPrecision
// change rounding.

namespace doppio {

// Whether scales may be folded into weights. A derivation that finds the result too large for that
// ends with kUnsafeFold, and the graph must then be compiled without.
enum class Folding : uint8_t { kScalesAndShifts, kShifts };

// These two run the passes below: first those whose result serves other sizes too, and then the
// rest. With DOPPIO_VERIFY in the environment, they verify the graph after each.
void RunPasses(const CheckedNet& net, Graph& graph, Folding folding);
void RunLastPasses(const CheckedNet& net, Graph& graph);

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

// Folds the channel scales and shifts that follow a convolution or a matrix product into its
// weights, and moves a residual sum and a Relu into its kernel.
void FuseLinearLayers(const CheckedNet& net, Graph& graph, Folding folding);

// Makes one product of those that multiply the same input by weights.
void JoinProducts(Graph& graph);

// Puts one operator in place of the several as which an exporter wrote it.
void RecognizeAttention(const CheckedNet& net, Graph& graph);

// Where only a transposing copy reads a kernel's output, has the kernel write in the copy's order.
void WriteThroughTransposes(Graph& graph);

// Takes the nodes that only prepare weights out of the run, and makes Graph::derivations of them.
void HoistDerivations(Graph& graph);

// These two prepare for Fuse. The first makes a loop of a concatenation that one loop reads, and
// the second splits axes until loops see the tensors that they share in one shape.
void InlineConcats(Graph& graph);
void AlignDomains(Graph& graph);

// Joins connected loops, up to a reduction.
void Fuse(Graph& graph);

// Has the loops that read only parts of a loop's result compute those parts.
void ReadThroughViews(Graph& graph);

// Joins a reduction with the later loops that work on the same rows.
void FuseRows(Graph& graph);

// Takes an activation that follows a layer out of the reduction that it has joined.
void SplitEpilogues(Graph& graph);

// Has a layer's kernel run the pointwise loop that follows it.
void JoinEpilogues(const CheckedNet& net, Graph& graph);

// Has a product of few rows compute them itself.
void JoinPrologues(const CheckedNet& net, Graph& graph);

// Under Precision::kFp16 and kBf16, gives the layers halves to work on.
void LowerPrecision(const CheckedNet& net, Graph& graph);

// Makes one node of small loops that follow one another, and do not depend on one another.
void BundleLoops(Graph& graph);

// Has a loop repeat a little arithmetic of an earlier one, where that saves a pass over memory.
void Recompute(Graph& graph);

// Has a maximum pooling tell its gradient where the maxima were.
void MarkMaxima(const CheckedNet& net, Graph& graph);

// Moves updates of blobs up to where their operands are ready.
void AdvanceUpdates(Graph& graph);
// Moves them down past the last node that may fail, so that they can be made in place.
void DelayUpdatesPastChecks(Graph& graph);
// -1 if there is none.
int LastNodeThatMayFail(const Graph& graph);

// Moves small work on the host, and its uploads, to the start, where it splits no CUDA Graph.
void HoistHostWork(Graph& graph);

// Adds the copies without which the graph cannot run: kernels read layouts that they take, and
// each output of the graph is contiguous memory of its own.
void Materialize(const CheckedNet& net, Graph& graph);

// Replaces each concatenation by copies into its result; with `in_place`, only for the parts whose
// producers cannot write there themselves.
void PlaceConcats(Graph& graph, bool in_place);

void RemoveEmptyNodes(Graph& graph);

// Whether the node only moves one input's elements.
inline bool IsCopy(const Node& node) {
  return node.code().size() == 1 && !node.reduces() && !node.left_alone && !node.is_derived &&
         node.inputs.size() == 1 && node.outputs.size() == 1;
}

// Prunes a loop node's program, and its inputs with it.
inline void PruneNode(Node& node) {
  std::vector<ValueId> inputs = Prune(node.loop());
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
