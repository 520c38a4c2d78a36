#include "doppio/runtime/graph/verify.h"

#include <algorithm>

namespace doppio {
namespace {

void VerifyValue(const Graph& graph, ValueId id) {
  Require(id >= 0 && id < std::ssize(graph.values), "there is no value ", id);
  const Value& value = graph.values[id];
  const Value& root = graph.root(id);
  Require(root.root == value.root, "value ", id, " is a view of a view");
  Require(value.device == root.device, "value ", id, " is not on the device of its root");
  Require(value.strides.size() == value.spec.shape.size(), "value ", id, " lacks strides");
  if (value.spec.size() == 0) return;
  const auto bytes = [](const Value& of) {
    const Extent extent = ExtentOf(of.spec.shape, of.strides);
    const auto size = static_cast<int64_t>(SizeOf(of.spec.dtype));
    return Extent{(of.offset + extent.begin) * size, (of.offset + extent.end) * size};
  };
  Require(bytes(value).begin >= bytes(root).begin && bytes(value).end <= bytes(root).end, "value ",
          id, " reaches outside its root");
}

void VerifyMaps(const Graph& graph, const std::vector<ValueId>& ids,
                const std::vector<AxisMap>& maps, const Shape& domain) {
  Require(ids.size() == maps.size(), "its operands and their maps differ in number");
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto fits = [&](int64_t size, int axis) {
      if (axis < 0) return axis < kNoAxis || size == 1;
      return axis < std::ssize(domain) && size == domain[axis];
    };
    Require(std::ranges::equal(graph.values[ids[i]].spec.shape, maps[i], fits), "value ", ids[i],
            " does not fit the domain ", domain);
  }
}

void VerifyLoop(const Graph& graph, const Node& node) {
  const Loop& loop = node.loop();
  const auto stores = [&](ValueId id, const Instruction& instruction) {
    return StorageOf(graph.values[id].spec.dtype) == instruction.dtype;
  };
  VerifyMaps(graph, node.inputs, loop.inputs, loop.domain);
  VerifyMaps(graph, node.outputs, loop.outputs, loop.domain);
  for (int32_t i = 0; i < std::ssize(node.code()); ++i) {
    const Instruction& instruction = node.code()[i];
    Require(std::ranges::max(instruction.args) < i, "instruction ", i, " reads a later one");
    Require(!instruction.reads_input() || (instruction.immediate < node.inputs.size() &&
                                           stores(node.inputs[instruction.immediate], instruction)),
            "instruction ", i, " loads no input of its dtype");
  }
  Require(node.reduces() == std::ranges::any_of(node.code(), &Instruction::reduces),
          "it has a row and no reduction, or the reverse");
  const auto gives = [&](ValueId id, int32_t result) {
    return result >= 0 && result < std::ssize(node.code()) && stores(id, node.code()[result]);
  };
  Require(std::ranges::equal(node.outputs, loop.program.results, gives),
          "its results do not match its outputs");
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), is_written_(graph.values.size()) {}

  void Read(ValueId id) const {
    VerifyValue(graph_, id);
    const Value& root = graph_.root(id);
    Require(
        root.source != Value::Source::kComputed || root.spec.size() == 0 || is_written_[root.root],
        "value ", id, " is read before it is written");
  }

  void Visit(const Node& node) {
    for (const ValueId id : node.inputs) Read(id);
    for (const ValueId id : node.outputs) {
      VerifyValue(graph_, id);
      const Value& root = graph_.root(id);
      Require(root.source == Value::Source::kComputed, "value ", id, " is not one to compute");
      // The parts of a concatenation are written in turn, each through a view.
      Require(id != root.root || !is_written_[id], "value ", id, " is written twice");
      is_written_[root.root] = true;
    }
    const auto is_here = [&](ValueId id) { return graph_.values[id].device == node.device; };
    Require(node.is<Transfer>() || (std::ranges::all_of(node.inputs, is_here) &&
                                    std::ranges::all_of(node.outputs, is_here)),
            "an operand is on another device");
    if (node.is<Loop>()) VerifyLoop(graph_, node);
  }

 private:
  const Graph& graph_;
  std::vector<bool> is_written_;
};

}  // namespace

void Verify(const Graph& graph) {
  Verifier verifier(graph);
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    try {
      verifier.Visit(graph.nodes[n]);
    } catch (const Error& error) {
      Fail("node ", n, ": ", error.what());
    }
  }
  for (const Graph::Output& output : graph.outputs) verifier.Read(output.value);
}

}  // namespace doppio
