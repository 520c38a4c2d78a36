// If, Loop and Scan, as If and While.

#include <algorithm>

#include "doppio/core/base/text.h"
#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

std::string AsScalar(Node& node, const std::string& x) {
  return node.Add("Reshape", {x}, {{"shape", Ints{}}});
}

Strings Inline(Node& node, const GraphDef& graph, const Strings& inputs, int num_outputs) {
  Require(std::ssize(graph.outputs) == num_outputs, "its graph has ",
          Counted(std::ssize(graph.outputs), "output"), ", and must have ", num_outputs);
  return node.Inline(graph, inputs);
}

void If(Node& node) {
  const std::string condition = node.input(0);
  const Strings outputs = node.outputs();
  const auto branch = [&](const char* name) {
    return node.Nested([&] {
      const Strings results = Inline(node, node.Graph(name), {}, node.num_outputs());
      for (size_t i = 0; i < outputs.size(); ++i) Assign(node, results[i], outputs[i]);
    });
  };
  node.Add("If", {condition}, outputs,
           {{"then_net", branch("then_branch")}, {"else_net", branch("else_branch")}});
}

// What Loop and Scan share. The node's first outputs are carried from one turn to the next, and
// each of the others stacks a result of every turn.
class Iteration {
 public:
  Iteration(Node& node, int first_input, int num_carried) : node_(node), counter_(node.NewBlob()) {
    Require(0 <= num_carried && num_carried <= node.num_outputs(),
            "it must have an output for each value that it carries");
    Assign(node, node.Scalar(0), counter_);
    for (int i = 0; i < num_carried; ++i)
      Assign(node, node.input(first_input + i), carried_.emplace_back(node.output(i)));
    for (int i = num_carried; i < node.num_outputs(); ++i)
      lists_.push_back(node.Add("CreateList", {}));
  }

  const std::string& counter() const { return counter_; }
  const Strings& carried() const { return carried_; }

  // `results` has an entry for each of the node's outputs.
  void EndTurn(Strings results) {
    // A result may be the blob of another value that is carried.
    for (std::string& result : results) {
      const std::string given = std::exchange(result, node_.NewBlob());
      Assign(node_, given, result);
    }
    for (size_t i = 0; i < carried_.size(); ++i) Assign(node_, results[i], carried_[i]);
    node_.Add("Add", {counter_, node_.Scalar(1)}, {counter_}, {});
    for (size_t i = 0; i < lists_.size(); ++i)
      node_.Add("AppendToList", {lists_[i], results[carried_.size() + i]}, {lists_[i]}, {});
  }

  // After no turns at all, only the body's declaration tells the dtype and the shape.
  std::string Stacked(int index, const GraphDef& body) {
    const ValueDef& declared = body.outputs[body.outputs.size() + index - node_.num_outputs()];
    Shape shape = declared.shape.value_or(Shape{});
    std::ranges::replace(shape, -1, 0);
    Arguments arguments = {{"shape", shape}};
    if (declared.data_type != 0)
      arguments["dtype"] = std::string(Name(SupportedDType(declared.data_type)));
    return node_.Add("StackList", {lists_[index - carried_.size()]}, arguments);
  }

 private:
  Node& node_;
  std::string counter_;
  Strings carried_;
  Strings lists_;
};

void Loop(Node& node) {
  const bool is_counted = node.has_input(0);
  const bool is_conditional = node.has_input(1);
  Require(is_counted || is_conditional, "it has no count and no condition, and would never end");
  const GraphDef& body = node.Graph("body");
  const int num_carried = node.num_inputs() - 2;
  Iteration iteration(node, 2, std::max(num_carried, 0));
  const std::string count = is_counted ? AsScalar(node, node.input(0)) : "";
  const std::string condition = node.Add(
      "Alias", {is_conditional ? node.input(1) : node.Constant(Tensor::From<bool>({}, {true}))});
  const std::string goes_on = node.NewBlob();
  const auto test = [&] {
    if (!is_counted) return Assign(node, condition, goes_on);
    const std::string has_turns = node.Add("LT", {iteration.counter(), count});
    node.Add("And", {has_turns, is_conditional ? condition : has_turns}, {goes_on}, {});
  };
  const auto turn = [&] {
    Strings inputs = {iteration.counter(), condition};
    inputs.insert(inputs.end(), iteration.carried().begin(), iteration.carried().end());
    const Strings results = Inline(node, body, inputs, node.num_outputs() + 1);
    const std::string next_condition = node.Add("Alias", {results[0]});
    iteration.EndTurn({results.begin() + 1, results.end()});
    Assign(node, next_condition, condition);
    test();
  };
  test();
  node.Add("While", {goes_on}, {}, {{"loop_net", node.Nested(turn)}});
  for (int i = std::max(num_carried, 0); i < node.num_outputs(); ++i)
    Assign(node, iteration.Stacked(i, body), node.output(i));
}

Ints OneForEach(Node& node, const char* name, int count) {
  Ints list = node.has(name) ? node.Get(name, ArgumentKind::kInts).as<Ints>() : Ints(count);
  Require(std::ssize(list) == count, '`', name, "` must have ", Counted(count, "value"));
  return list;
}

std::string Reversed(Node& node, const std::string& x) {
  return node.Add("StridedSlice", {x},
                  {{"starts", Ints{-1}}, {"ends", Ints{INT64_MIN}}, {"steps", Ints{-1}}});
}

// The inputs that are scanned, each with its turns first and in order.
Strings ScannedInputs(Node& node, int count) {
  const Ints axes = OneForEach(node, "scan_input_axes", count);
  const Ints directions = OneForEach(node, "scan_input_directions", count);
  Strings scanned;
  for (int i = 0; i < count; ++i) {
    const std::string x = node.Add("MoveAxis", {node.input(node.num_inputs() - count + i)},
                                   {{"source", axes[i]}, {"destination", 0}});
    scanned.push_back(directions[i] != 0 ? Reversed(node, x) : x);
  }
  return scanned;
}

void Scan(Node& node) {
  const int64_t num_scanned = node.Int("num_scan_inputs");
  Require(0 < num_scanned && num_scanned <= node.num_inputs(), "`num_scan_inputs` is ", num_scanned,
          ", and must be from 1 to the number of inputs");
  const GraphDef& body = node.Graph("body");
  const Strings scanned = ScannedInputs(node, static_cast<int>(num_scanned));
  const int num_carried = node.num_inputs() - static_cast<int>(num_scanned);
  Iteration iteration(node, 0, num_carried);
  Strings lengths;
  for (const std::string& x : scanned)
    lengths.push_back(node.Add("Shape", {x}, {{"axes", Ints{0}}}));
  // If the lengths differ, the shortest input then fails at its end.
  const std::string count = node.Add("Max", lengths);
  const std::string goes_on = node.Add("LT", {iteration.counter(), count});
  const auto turn = [&] {
    Strings inputs = iteration.carried();
    for (const std::string& x : scanned)
      inputs.push_back(node.Add("Gather", {x, iteration.counter()}));
    iteration.EndTurn(Inline(node, body, inputs, node.num_outputs()));
    node.Add("LT", {iteration.counter(), count}, {goes_on}, {});
  };
  node.Add("While", {goes_on}, {}, {{"loop_net", node.Nested(turn)}});

  const int num_stacked = node.num_outputs() - num_carried;
  const Ints axes = OneForEach(node, "scan_output_axes", num_stacked);
  const Ints directions = OneForEach(node, "scan_output_directions", num_stacked);
  for (int i = 0; i < num_stacked; ++i) {
    const std::string y = iteration.Stacked(num_carried + i, body);
    node.Add("MoveAxis", {directions[i] != 0 ? Reversed(node, y) : y},
             {node.output(num_carried + i)}, {{"source", 0}, {"destination", axes[i]}});
  }
}

}  // namespace

void Assign(Node& node, const std::string& from, const std::string& to) {
  const Holding holding = node.holding(to) = node.holding(from);
  node.Add(holding == Holding::kTensor ? "Alias" : "CopyList", {from}, {to}, {});
}

Translators ControlFlowTranslators() {
  return {{"If", 1, If}, {"Loop", 1, Loop}, {"Scan", 9, Scan}};
}

}  // namespace doppio::onnx
