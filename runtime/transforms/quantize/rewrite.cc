#include "doppio/runtime/transforms/quantize/rewrite.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "doppio/core/base/text.h"
#include "doppio/runtime/runner.h"

namespace doppio::quantize {
namespace {

using enum Group::Kind;

constexpr double kHighestByte = 255;

void SetOutputArguments(Operator& op, const Quantization& quantization) {
  op.arguments["Y_scale"] = quantization.scales[0];
  op.arguments["Y_zero_point"] = quantization.zero_points[0];
}

// The range moves with the scalar. While it still holds zero, only the zero point changes.
Quantization Shifted(const Quantization& input, double scalar, bool relu) {
  const double scale = input.scales[0];
  const double zero_point = input.zero_points[0] - std::nearbyint(scalar / scale);
  if (zero_point >= 0 && zero_point <= kHighestByte)
    return {input.scales, {static_cast<int32_t>(zero_point)}};
  const double low = scalar - input.zero_points[0] * scale;
  return Spanning(relu ? 0 : low, low + kHighestByte * scale);
}

// A version keeps its blob's name in float, and has a name of its own in 8 bits. Either form is
// made from the other only when something reads it, so no needless pair arises.
class Rewriter {
 public:
  Rewriter(Dataflow& flow, const std::vector<Group>& groups, const Observers& observers,
           const Workspace& weights)
      : flow_(flow),
        groups_(groups),
        observers_(observers),
        weights_(weights),
        forms_(flow.versions.size()) {}

  Rewritten Run() && {
    StartNets();
    ShareRanges();
    for (const Group& group : groups_) {
      const std::string reason = WhyFloat(group);
      if (reason.empty()) {
        AddQuantized(group);
      } else {
        for (const int op : group.operators) float_reasons_[op] = reason;
      }
      AddFloatOperatorsBefore(&group == &groups_.back() ? std::ssize(flow_.net.operators)
                                                        : (&group)[1].operators[0]);
    }
    for (int id = 0; id < std::ssize(forms_); ++id) {
      if (flow_.versions[id].is_result) NeedFloat(id, std::nullopt);
    }
    return std::move(result_);
  }

 private:
  struct Forms {
    bool has_float = false;
    bool is_born_quantized = false;
    std::string quantized{};  // The blob, or "".
    Quantization quantization{};
    int concat = -1;  // The output of a Concat that alone reads it.
  };

  void StartNets() {
    const Net& original = flow_.net;
    net() = {.name = original.name,
             .external_outputs = DefaultOutputs(original),
             .arguments = original.arguments,
             .device = original.device,
             .random_seed = original.random_seed};
    for (const Version& version : flow_.versions) {
      if (version.is_fed) net().external_inputs.push_back(version.blob);
    }
    result_.model.init_net.name = original.name + "_init";
  }

  // Parts that have the range of their Concat are not converted again.
  void ShareRanges() {
    for (const Group& group : groups_) {
      if (group.type != "Int8Concat") continue;
      for (const int id : group.inputs) {
        const Version& part = flow_.versions[id];
        if (part.readers.size() == 1 && !part.is_result) forms_[id].concat = group.outputs[0];
      }
    }
  }

  std::string WhyFloat(const Group& group) const {
    if (group.kind == kFloat) return group.reason;
    for (const int id : group.inputs) {
      const Tensor& constant = flow_.versions[id].constant;
      if (group.kind == kScalarSum && constant.defined() && constant.size() == 1) continue;
      // A sum may share the bytes that a layer reads, as a shortcut does.
      if (forms_[id].is_born_quantized || (group.kind == kSum && !forms_[id].quantized.empty() &&
                                           std::ranges::any_of(group.inputs, [&](int other) {
                                             return forms_[other].is_born_quantized;
                                           })))
        continue;
      const std::string blob = Quoted(flow_.versions[id].blob);
      if (group.kind != kLayer) return "its input " + blob + " is not 8-bit";
      const DType dtype = observers_.at(id).dtype();
      if (dtype != DType::kFloat32) return StrCat("its input ", blob, " is ", dtype);
    }
    return "";
  }

  // Each stays in its place among the others, since it may overwrite a blob.
  void AddFloatOperatorsBefore(int64_t end) {
    while (!float_reasons_.empty() && float_reasons_.begin()->first < end) {
      const auto entry = float_reasons_.extract(float_reasons_.begin());
      const int op = entry.key();
      const std::vector<int>& writes = flow_.writes[op];
      if (!writes.empty() && flow_.versions[writes[0]].constant.defined()) continue;
      for (const int id : flow_.reads[op]) NeedFloat(id, flow_.net.operators[op].device);
      for (const int id : writes) forms_[id].has_float = true;
      net().operators.push_back(flow_.net.operators[op]);
      result_.model.float_operators.push_back({op, entry.mapped()});
    }
  }

  void NeedFloat(int id, std::optional<Device> device) {
    if (std::exchange(forms_[id].has_float, true)) return;
    const Version& version = flow_.versions[id];
    if (forms_[id].is_born_quantized) {
      net().Add("Dequantize", {forms_[id].quantized}, {version.blob}).device = device;
    } else if (version.writer >= 0) {
      net().operators.push_back(flow_.net.operators[version.writer]);  // A fill that was put off.
    } else if (!version.is_fed && weights_.Has(version.blob)) {
      Require(weights_.Get(version.blob).is_tensor(), "the weight ", Quoted(version.blob),
              " is not a tensor, so an init net cannot be written for it; make it in the net");
      AddWeight(version.blob, weights_.Fetch(version.blob));
    }
  }

  const std::string& NeedQuantized(int id, std::optional<Device> device) {
    if (!forms_[id].quantized.empty()) return forms_[id].quantized;
    NeedFloat(id, device);
    const Quantization quantization = Observed(id);
    Operator& op = net().Add("Quantize", {flow_.versions[id].blob}, {NameFor(id, quantization)});
    op.device = device;
    SetOutputArguments(op, quantization);
    return forms_[id].quantized;
  }

  const std::string& NameFor(int id, const Quantization& quantization) {
    forms_[id].quantization = quantization;
    return forms_[id].quantized = flow_.names.Take(flow_.versions[id].blob + "_int8");
  }

  std::string AddWeight(const std::string& blob, const Tensor& tensor) {
    result_.model.init_net.operators.push_back(FillOf(blob, tensor));
    return net().external_inputs.emplace_back(blob);
  }

  Quantization Observed(int id) const {
    const Observer& observer = observers_.at(id);
    Require(observer.Fault().empty(), "the blob ", Quoted(flow_.versions[id].blob), ' ',
            observer.Fault());
    return observer.Choose();
  }

  Quantization OutputRange(const Group& group) const {
    const int id = group.outputs[0];
    Quantization own = Observed(id);
    if (std::isfinite(group.ceiling)) {
      own.scales[0] = std::min(own.scales[0], Spanning(0, group.ceiling).scales[0]);
      return own;
    }
    int whole = id;
    while (forms_[whole].concat >= 0) whole = forms_[whole].concat;
    return whole != id && observers_.at(whole).Fault().empty() ? Observed(whole) : own;
  }

  void AddQuantized(const Group& group) {
    const int first = group.operators[0];
    try {
      net().operators.push_back(Quantized(group));
    } catch (const Error& error) {
      Fail("cannot quantize operator #", first, " (", flow_.net.operators[first].type,
           "): ", error.what(), "; correct that, or exclude '#", first, "'");
    }
    if (group.kind == kMoving) return;
    const int id = group.outputs[0];
    result_.model.layers.push_back(
        {net().operators.back().type, flow_.versions[id].blob, forms_[id].quantization});
    result_.layer_outputs.emplace_back(id, forms_[id].quantized);
  }

  Operator Quantized(const Group& group) {
    const Operator& original = flow_.net.operators[group.operators[0]];
    Operator op = {.type = group.relu ? group.type + "Relu" : group.type,
                   .arguments = group.arguments,
                   .device = original.device,
                   .name = original.name};
    const Quantization quantization =
        group.kind == kScalarSum ? AddScalarInputs(group, op) : AddInputs(group, op);
    if (group.kind != kMoving) SetOutputArguments(op, quantization);
    for (const int id : group.outputs) {
      op.outputs.push_back(NameFor(id, quantization));
      forms_[id].is_born_quantized = true;
    }
    if (original.type == "Dropout") return op;
    for (size_t i = op.outputs.size(); i < original.outputs.size(); ++i) {
      op.outputs.push_back(original.outputs[i]);
      forms_[flow_.writes[group.operators[0]][i]].has_float = true;
    }
    return op;
  }

  // These two return the output's parameters.
  Quantization AddInputs(const Group& group, Operator& op) {
    for (const int id : group.inputs) op.inputs.push_back(NeedQuantized(id, op.device));
    const std::vector<int>& reads = flow_.reads[group.operators[0]];
    if (group.weights) {
      const std::string& filter = flow_.versions[reads[1]].blob;
      op.inputs.push_back(AddWeight(flow_.names.Take(filter + "_int8"), group.weights->Filter()));
      op.inputs.push_back(AddWeight(flow_.names.Take(filter + "_bias"), group.weights->Bias()));
    }
    for (size_t i = op.inputs.size(); i < reads.size(); ++i) {
      NeedFloat(reads[i], op.device);
      op.inputs.push_back(flow_.versions[reads[i]].blob);
    }
    return group.kind == kMoving ? forms_[reads[0]].quantization : OutputRange(group);
  }

  Quantization AddScalarInputs(const Group& group, Operator& op) {
    const Tensor& first = flow_.versions[group.inputs[0]].constant;
    const size_t at = first.defined() && first.size() == 1 ? 0 : 1;
    const Version& scalar = flow_.versions[group.inputs[at]];
    const int tensor = group.inputs[1 - at];
    op.inputs.assign(2, NeedQuantized(tensor, op.device));
    op.inputs[at] =
        AddWeight(flow_.names.Take(scalar.blob + "_int8"), ExactScalar(scalar.constant));
    return Shifted(forms_[tensor].quantization, scalar.constant.ToVector<float>()[0], group.relu);
  }

  Net& net() { return result_.model.net; }

  Dataflow& flow_;
  const std::vector<Group>& groups_;
  const Observers& observers_;
  const Workspace& weights_;
  std::vector<Forms> forms_;                  // By version.
  std::map<int, std::string> float_reasons_;  // Of the operators that are yet to be added.
  Rewritten result_;
};

}  // namespace

Rewritten Rewrite(Dataflow& flow, const std::vector<Group>& groups, const Observers& observers,
                  const Workspace& weights) {
  return Rewriter(flow, groups, observers, weights).Run();
}

}  // namespace doppio::quantize
