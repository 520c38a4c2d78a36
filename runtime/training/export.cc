// ExportModel.

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/calls.h"
#include "doppio/runtime/graph/control_flow.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/training/plan_net.h"
#include "doppio/runtime/training_files.h"
#include "doppio/runtime/transforms/quantize/weights.h"

namespace doppio {
namespace {

// What Dropout and batch norm write after their first output is for training.
Operator ForInference(Operator op) {
  const SchemaInfo* schema = FindSchema(op);
  if (schema != nullptr && schema->FindArg("is_test") != nullptr && !op.outputs.empty()) {
    op.arguments["is_test"] = 1;
    op.outputs.resize(1);
  }
  return op;
}

NetFootprint FootprintOf(const Operator& op) { return NetFootprint({.operators = {op}}); }

// Whether the operator computes its outputs anew, and does more than hand on an input.
bool Makes(const NetFootprint& op, const std::string& blob) {
  return op.writes.contains(blob) && !op.reads.contains(blob);
}

// From the operator that makes the last input to the one that gives the last output its forward
// value. A training net goes on to gradients and updates, which may overwrite either.
std::vector<Operator> NeededOperators(const Net& net, const Strings& inputs,
                                      const Strings& outputs) {
  const auto backward = std::ranges::find_if(net.operators, &Operator::is_gradient);
  NameSet needed(outputs.begin(), outputs.end());
  // An input stands at the first operator that touches its blob. A later one only reuses the name.
  std::map<std::string, const Operator*> first_use;
  for (const Operator& op : std::ranges::subrange(net.operators.begin(), backward)) {
    const NetFootprint footprint = FootprintOf(op);
    for (const std::string& input : inputs) {
      if (footprint.reads.contains(input) || footprint.writes.contains(input))
        first_use.emplace(input, &op);
    }
  }
  std::vector<Operator> operators;
  for (const Operator& original :
       std::views::reverse(std::ranges::subrange(net.operators.begin(), backward))) {
    const Operator op = ForInference(original);
    const NetFootprint footprint = FootprintOf(op);
    for (const std::string& input : inputs) {
      if (Makes(footprint, input) && first_use.at(input) == &original) needed.erase(input);
    }
    const auto is_needed = [&](const std::string& blob) { return needed.contains(blob); };
    if (std::ranges::none_of(footprint.writes, is_needed)) continue;
    Require(op.type != "TensorProtosDBInput", "the outputs depend on a reader's batch (",
            Join(op.outputs, ", "), "); name the blobs that a caller will feed as the inputs");
    // A branch may leave its outputs as they were.
    if (op.type != "If" && op.type != "While") {
      for (const std::string& blob : footprint.writes) needed.erase(blob);
    }
    needed.insert(footprint.reads.begin(), footprint.reads.end());
    operators.push_back(op);
  }
  std::ranges::reverse(operators);
  return operators;
}

// With the types that Caffe2 has, where it has one.
Operator FillOf(const std::string& name, const Tensor& tensor) {
  Operator fill = quantize::FillOf(name, tensor);
  const auto retype = [&](const char* type) {
    fill.type = type;
    fill.arguments.erase("dtype");
  };
  switch (tensor.dtype()) {
    case DType::kBool: retype("GivenTensorBoolFill"); break;
    case DType::kInt16: retype("GivenTensorInt16Fill"); break;
    case DType::kInt32: retype("GivenTensorIntFill"); break;
    case DType::kInt64: retype("GivenTensorInt64Fill"); break;
    case DType::kFloat64: retype("GivenTensorDoubleFill"); break;
    case DType::kUInt8: {
      retype("GivenTensorByteStringToUInt8Fill");
      const std::vector<uint8_t> bytes = tensor.ToVector<uint8_t>();
      fill.arguments["values"] = Strings{{bytes.begin(), bytes.end()}};
      break;
    }
    default: break;
  }
  return fill;
}

void AddWeight(const std::string& name, const Workspace& workspace, Net& init_net) {
  if (!workspace.Has(name)) {
    Fail("the net reads ", Quoted(name), ", which is neither an input nor among the weights",
         DidYouMean(name, workspace.Names()));
  }
  const Tensor tensor = workspace.Fetch(name);
  if (tensor.dtype() == DType::kFloat16) {
    init_net.operators.push_back(FillOf(name + "/float32", tensor.Cast(DType::kFloat32)));
    init_net.Add("FloatToHalf", {name + "/float32"}, {name});
    return;
  }
  Require(tensor.dtype() != DType::kFloat64 ||
              tensor.Cast(DType::kFloat32).Cast(DType::kFloat64).ToVector<double>() ==
                  tensor.ToVector<double>(),
          Quoted(name), " is float64, and an init net holds only float32 values; serve the net ",
          "with an init net that has a Load of the checkpoint");
  init_net.operators.push_back(FillOf(name, tensor));
}

}  // namespace

Model ExportModel(const Net& net, const Workspace& workspace, const Strings& inputs,
                  const Strings& outputs) {
  Require(!outputs.empty(), "there are no outputs to export");
  Model model = {.init_net = {.name = net.name + "_init"},
                 .net = {.name = net.name,
                         .operators = NeededOperators(WithBodiesWrittenOut(net), inputs, outputs),
                         .external_inputs = inputs,
                         .device = net.device,
                         .random_seed = net.random_seed}};
  const NetFootprint footprint(model.net);
  const auto require_among = [](const Strings& names, const NameSet& blobs, const char* fault) {
    for (const std::string& name : names) {
      Require(blobs.contains(name), fault, Quoted(name),
              DidYouMean(name, {blobs.begin(), blobs.end()}));
    }
  };
  require_among(outputs, NetFootprint(net).writes, "the net does not write the output ");
  require_among(outputs, footprint.writes, "only the backward pass writes the output ");
  require_among(inputs, footprint.reads, "no output depends on the input ");
  model.net.external_outputs = outputs;

  // Caffe2 loads a net only if its inputs are there.
  for (const std::string& input : inputs) {
    model.init_net.Add("ConstantFill", {}, {input}, {{"shape", Ints{0}}});
  }
  for (const std::string& name : std::set(footprint.reads.begin(), footprint.reads.end())) {
    if (std::ranges::count(inputs, name) > 0) continue;
    if (footprint.writes.contains(name) && !workspace.Has(name)) continue;  // A branch makes it.
    AddWeight(name, workspace, model.init_net);
    model.net.external_inputs.push_back(name);
  }
  return model;
}

}  // namespace doppio
