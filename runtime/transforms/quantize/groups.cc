#include "doppio/runtime/transforms/quantize/groups.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio::quantize {
namespace {

using enum Group::Kind;

struct Form {
  Group::Kind kind;
  std::string_view type{};  // Empty if the operator itself takes 8-bit tensors.
};

const std::map<std::string_view, Form> kForms = {
    {"Conv", {kLayer, "Int8Conv"}},
    {"Conv1D", {kLayer, "Int8Conv"}},
    {"Conv2D", {kLayer, "Int8Conv"}},
    {"Conv3D", {kLayer, "Int8Conv"}},
    {"ConvRelu", {kLayer, "Int8Conv"}},
    {"FC", {kLayer, "Int8FC"}},
    {"Add", {kSum, "QuantizedAdd"}},
    {"Sum", {kSum, "QuantizedAdd"}},
    {"AveragePool", {kMixing, "Int8AveragePool"}},
    {"Concat", {kMixing, "Int8Concat"}},
    {"MaxPool", {kMoving, "Int8MaxPool"}},
    {"Relu", {kMoving, "QuantizedRelu"}},
    {"Dropout", {kMoving, "Alias"}},
    {"Alias", {kMoving}},
    {"ChannelShuffle", {kMoving}},
    {"Copy", {kMoving}},
    {"ExpandDims", {kMoving}},
    {"Flatten", {kMoving}},
    {"NCHW2NHWC", {kMoving}},
    {"NHWC2NCHW", {kMoving}},
    {"Reshape", {kMoving}},
    {"ResizeNearest", {kMoving}},
    {"Slice", {kMoving}},
    {"Split", {kMoving}},
    {"Squeeze", {kMoving}},
    {"Transpose", {kMoving}},
};

bool IsScalar(const Version& version) {
  const Tensor& constant = version.constant;
  return constant.defined() && constant.size() == 1 && constant.dtype() == DType::kFloat32;
}

float Bound(const Operator& clip, const std::string& name) {
  const auto found = clip.arguments.find(name);
  if (found == clip.arguments.end()) return std::numeric_limits<float>::infinity();
  const ArgumentValue& value = found->second;
  return value.kind() == ArgumentKind::kInt ? static_cast<float>(value.as<int64_t>())
                                            : value.as<float>();
}

class GroupFinder {
 public:
  GroupFinder(const Dataflow& flow, const Strings& exclude)
      : flow_(flow), excluded_(FindExcluded(flow.net, exclude)) {}

  Group StartingAt(int op) const {
    const std::string reason = Obstacle(op);
    if (!reason.empty()) return {.operators = {op}, .reason = reason};
    const Operator& def = flow_.net.operators[op];
    const Form& form = kForms.at(def.type);
    Group group = {.kind = form.kind,
                   .operators = {op},
                   .type = form.type.empty() ? def.type : std::string(form.type),
                   .arguments = def.arguments,
                   .inputs = flow_.reads[op],
                   .outputs = flow_.writes[op],
                   .relu = def.type == "ConvRelu"};
    if (group.kind != kSum && def.type != "Concat") group.inputs.resize(1);
    if (def.type != "Split") group.outputs.resize(1);
    AdaptArguments(def.type, group.arguments);
    if (group.kind == kLayer) ExtendLayer(group);
    if (group.kind == kSum) ExtendSum(group);
    return group;
  }

 private:
  std::string Obstacle(int op) const {
    const Operator& def = flow_.net.operators[op];
    if (excluded_[op]) return "it is excluded";
    const auto form = kForms.find(def.type);
    if (form == kForms.end()) return "it has no 8-bit form";
    if (def.type == "Dropout") {
      if (!def.ArgumentOr("is_test", false)) return "it is not in test mode";
      const Version& mask = flow_.versions[flow_.writes[op].back()];
      if (def.outputs.size() > 1 && (!mask.readers.empty() || mask.is_result))
        return "its mask is used";
    }
    return form->second.kind == kLayer ? LayerWeights::Obstacle(flow_, op) : "";
  }

  // Where the two operators' arguments, or their defaults, differ.
  static void AdaptArguments(const std::string& type, Arguments& arguments) {
    if (type == "Dropout") arguments.clear();
    if (type == "FC") arguments.erase("axis_w");
    if (type == "AveragePool") arguments.emplace("count_include_pad", 0);
    if (type == "Concat") arguments.emplace("order", std::string("NCHW"));
  }

  // The operator that alone needs the group's output, and may join it; or -1.
  int Successor(const Group& group) const {
    const Version& output = flow_.versions[group.outputs[0]];
    if (output.is_result || output.readers.size() != 1) return -1;
    return excluded_[output.readers[0]] ? -1 : output.readers[0];
  }

  void Join(Group& group, int op) const {
    group.operators.push_back(op);
    group.outputs = {flow_.writes[op][0]};
  }

  void JoinActivation(Group& group) const {
    const int op = Successor(group);
    if (op < 0) return;
    const Operator& def = flow_.net.operators[op];
    // The range of the output does the clipping.
    const bool clips = def.type == "Clip" && group.observes_output() && Bound(def, "min") == 0 &&
                       Bound(def, "max") > 0;
    if (def.type != "Relu" && !clips) return;
    if (clips) group.ceiling = Bound(def, "max");
    group.relu = true;
    Join(group, op);
  }

  void ExtendLayer(Group& group) const {
    LayerWeights& weights = group.weights.emplace(flow_, group.operators[0]);
    for (int op = Successor(group); op >= 0 && !group.relu; op = Successor(group)) {
      if (!weights.Fold(flow_, op, group.outputs[0])) break;
      Join(group, op);
    }
    JoinActivation(group);
  }

  void ExtendSum(Group& group) const {
    const auto is_scalar = [&](int input) { return IsScalar(flow_.versions[input]); };
    if (group.inputs.size() != 2) {
      group.type = "Int8Sum";
    } else if (std::ranges::count_if(group.inputs, is_scalar) == 1) {
      group.kind = kScalarSum;
    }
    JoinActivation(group);
  }

  const Dataflow& flow_;
  std::vector<bool> excluded_;
};

}  // namespace

std::vector<bool> FindExcluded(const Net& net, const Strings& exclude) {
  std::multimap<std::string, size_t> labels;
  for (size_t i = 0; i < net.operators.size(); ++i) {
    const Operator& op = net.operators[i];
    labels.insert({{op.type, i}, {StrCat('#', i), i}});
    if (!op.name.empty()) labels.emplace(op.name, i);
    for (const std::string& output : op.outputs) labels.emplace(output, i);
  }
  std::vector<bool> excluded(net.operators.size());
  for (const std::string& wanted : exclude) {
    if (!labels.contains(wanted)) {
      Strings known;
      for (const auto& label : labels) known.push_back(label.first);
      Fail("cannot exclude ", Quoted(wanted), ": no operator has that type, name, output or #index",
           DidYouMean(wanted, known));
    }
    for (auto [at, end] = labels.equal_range(wanted); at != end; ++at) excluded[at->second] = true;
  }
  return excluded;
}

std::vector<Group> FindGroups(const Dataflow& flow, const std::vector<std::string>& exclude) {
  const GroupFinder finder(flow, exclude);
  std::vector<Group> groups;
  std::vector<bool> taken(flow.net.operators.size());
  for (int op = 0; op < std::ssize(taken); ++op) {
    if (taken[op]) continue;
    for (const int member : groups.emplace_back(finder.StartingAt(op)).operators)
      taken[member] = true;
  }
  return groups;
}

}  // namespace doppio::quantize
