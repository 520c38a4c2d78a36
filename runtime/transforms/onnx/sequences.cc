// Sequences and optionals, as lists. Those that are only built and taken apart need none.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {
namespace {

void EmitList(Node& node, const std::string& type, Holding holding = Holding::kSequence) {
  node.holding(node.output(0)) = holding;
  node.Emit(type, node.inputs());
}

void DeferList(Node& node, const std::string& type, Arguments arguments) {
  std::vector<Value> inputs;
  for (int i = 0; i < node.num_inputs() && node.has_input(i); ++i) inputs.push_back(node.value(i));
  node.holding(node.output(0)) = Holding::kSequence;
  node.Defer(type, std::move(inputs), std::move(arguments));
}

// The blobs that the sequence is made of, if an operator of this type makes it.
std::optional<Strings> SourcesOf(Node& node, std::string_view type) {
  const Deferred* maker = node.value(0).deferred.get();
  if (maker == nullptr || maker->type != type) return {};
  Strings blobs;
  for (const Value& input : maker->inputs) blobs.push_back(node.Use(input));
  return blobs;
}

void SequenceAt(Node& node) {
  const std::optional<Ints> place = node.constant_ints(1);
  if (place && place->size() == 1) {
    if (const std::optional<Strings> sources = SourcesOf(node, "SplitToList")) {
      Arguments arguments = node.value(0).deferred->arguments;
      arguments["place"] = place->front();
      return node.Emit("SplitPiece", *sources, arguments);
    }
    if (const std::optional<Strings> items = SourcesOf(node, "CreateList"))
      return node.Emit("Alias", {(*items)[CanonicalAxis(place->front(), std::ssize(*items))]});
  }
  node.Emit("ListItem", node.inputs());
}

void ConcatFromSequence(Node& node) {
  const Arguments arguments = {{"axis", node.Int("axis")}, {"add_axis", node.Flag("new_axis")}};
  const std::optional<Strings> items = SourcesOf(node, "CreateList");
  node.Emit(items ? "Concat" : "ConcatList", items ? *items : node.inputs(), arguments);
}

void SequenceMap(Node& node) {
  const Strings inputs = node.inputs();
  const Strings outputs = node.outputs();
  for (const std::string& output : outputs) {
    node.Add("CreateList", {}, {output}, {});
    node.holding(output) = Holding::kSequence;
  }
  const std::string count = node.Add("ListLength", {node.input(0)});
  const std::string counter = node.Add("Alias", {node.Scalar(0)});
  const std::string goes_on = node.Add("LT", {counter, count});
  const auto turn = [&] {
    Strings items;
    for (const std::string& input : inputs)
      items.push_back(node.holding(input) == Holding::kSequence
                          ? node.Add("ListItem", {input, counter})
                          : input);
    const Strings results = node.Inline(node.Graph("body"), items);
    Require(results.size() == outputs.size(), "its graph must have ", outputs.size(), " outputs");
    for (size_t i = 0; i < outputs.size(); ++i)
      node.Add("InsertInList", {outputs[i], results[i]}, {outputs[i]}, {});
    node.Add("Add", {counter, node.Scalar(1)}, {counter}, {});
    node.Add("LT", {counter, count}, {goes_on}, {});
  };
  node.Add("While", {goes_on}, {}, {{"loop_net", node.Nested(turn)}});
}

void Optional(Node& node) {
  node.Ignore("type");
  Require(!node.has_input(0) || node.holding(node.value(0).blob) == Holding::kTensor,
          "an optional may hold only a tensor");
  EmitList(node, "CreateList", Holding::kOptional);
}

bool IsOptional(Node& node) {
  return node.has_input(0) && node.holding(node.value(0).blob) == Holding::kOptional;
}

void OptionalHasElement(Node& node) {
  if (IsOptional(node))
    return node.Emit("GT", {node.Add("ListLength", node.inputs()), node.Scalar(0)});
  node.BindConstant({.tensor = Tensor::From<bool>({}, {node.has_input(0)})});
}

}  // namespace

Translators SequenceTranslators() {
  return {
      {"ConcatFromSequence", 11, ConcatFromSequence},
      {"Optional", 15, Optional},
      {"OptionalGetElement", 15,
       [](Node& node) {
         IsOptional(node) ? node.Emit("ListItem", node.inputs()) : node.Bind(0, node.value(0));
       }},
      {"OptionalHasElement", 15, OptionalHasElement},
      {"SequenceAt", 11, SequenceAt},
      {"SequenceConstruct", 11, [](Node& node) { DeferList(node, "CreateList", {}); }},
      {"SequenceEmpty", 11,
       [](Node& node) {
         node.Ignore("dtype");
         EmitList(node, "CreateList");
       }},
      {"SequenceErase", 11, [](Node& node) { EmitList(node, "EraseFromList"); }},
      {"SequenceInsert", 11, [](Node& node) { EmitList(node, "InsertInList"); }},
      {"SequenceLength", 11, [](Node& node) { node.Emit("ListLength", node.inputs()); }},
      {"SequenceMap", 17, SequenceMap},
      {"SplitToSequence", 11,
       [](Node& node) {
         DeferList(node, "SplitToList", node.Pass({"axis", "keepdims"}, ArgumentKind::kInt));
       }},
  };
}

}  // namespace doppio::onnx
