#include "doppio/runtime/executor/weight_names.h"

#include <algorithm>
#include <ranges>

#include "doppio/core/base/text.h"
#include "doppio/core/schema/schema_info.h"
#include "doppio/runtime/graph/control_flow.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/graph/versions.h"

namespace doppio {
namespace {

// "W" or "weight" for "w", "module.fc.bias" or "fc_bias" for "fc.bias".
bool AreAlike(const std::string& given, const std::string& wanted) {
  constexpr size_t kShortestWithTypo = 4;
  const std::string a = Lowercase(given);
  const std::string b = Lowercase(wanted);
  return a.starts_with(b) || a.ends_with(b) || b.starts_with(a) || b.ends_with(a) ||
         (b.size() >= kShortestWithTypo && !DidYouMean(given, {wanted}).empty());
}

DTypeSet DTypesTaken(const Operator& op, size_t input) {
  const auto declared = op.arguments.find("dtype");
  if (op.type == "CheckTensor" && declared != op.arguments.end() &&
      declared->second.kind() == ArgumentKind::kString) {
    if (const auto dtype = ParseDType(declared->second.as<std::string>())) return {*dtype};
  }
  const SchemaInfo* schema = FindSchema(op);
  if (schema == nullptr || schema->inputs.empty()) return kAllTypes;
  return schema->inputs[std::min(input, schema->inputs.size() - 1)].dtypes;
}

}  // namespace

DTypeSet WeightNames::DTypesOf(const std::string& blob) const {
  return dtypes_.contains(blob) ? dtypes_.at(blob) : kAllTypes;
}

void WeightNames::AddReader(const Net& net) {
  for (const Operator& op : Flatten(net).net.operators) {
    for (size_t i = 0; i < op.inputs.size(); ++i) dtypes_.emplace(op.inputs[i], DTypesTaken(op, i));
  }
  for (const BlobVersion& version : BlobVersions(net).versions) {
    used_.insert(version.blob);
    if (version.writer < 0 && !version.readers.empty()) read_.insert(version.blob);
  }
}

void WeightNames::AddOther(const Net& net) {
  for (const BlobVersion& version : BlobVersions(net).versions) used_.insert(version.blob);
}

void WeightNames::AddGiven(const Workspace& given) {
  for (std::string& name : given.Names()) given_.insert(std::move(name));
}

void WeightNames::Check(const NamedTensors& arrays, const std::string& source, bool are_weights,
                        const Workspace& initialized) const {
  NamedTensors made = TensorsIn(initialized);
  std::erase_if(made, [&](const auto& blob) {
    return given_.contains(blob.first) || !read_.contains(blob.first);
  });
  const bool has_no_use = std::ranges::none_of(
      std::views::keys(arrays), [&](const std::string& name) { return used_.contains(name); });
  for (const auto& [name, array] : arrays) {
    if (used_.contains(name) || name.starts_with("__CAFFE2_")) continue;
    const std::string* meant = nullptr;
    for (const auto& [weight, tensor] : made) {
      const bool is_weight =
          kFloatTypes.contains(array.dtype()) && kFloatTypes.contains(tensor.dtype());
      // An init net of Caffe2's holds a placeholder for each input.
      const bool fits = array.shape() == tensor.shape() ||
                        (tensor.size() <= 1 && !DidYouMean(name, {weight}).empty());
      if (fits && AreAlike(name, weight)) meant = &weight;
      if (meant == nullptr && is_weight && (are_weights || (fits && has_no_use))) meant = &weight;
    }
    if (meant == nullptr) continue;
    Fail(source, ": no net uses the array ", Quoted(name), ", while ", Quoted(*meant),
         " would come from the init net; rename the array, or leave it out");
  }
}

NamedTensors TensorsIn(const Workspace& workspace) {
  NamedTensors tensors;
  for (const std::string& name : workspace.Names()) {
    if (const Blob blob = workspace.Get(name); blob.is_tensor()) tensors[name] = blob.tensor();
  }
  return tensors;
}

}  // namespace doppio
