#include "doppio/runtime/transforms/data_parallel/batch.h"

#include <algorithm>
#include <array>

#include "doppio/runtime/graph/operator_table.h"

namespace doppio::distributed {
namespace {

using Role = Roles::Role;

bool IsLayer(const Operator& op) {
  constexpr std::array kWeightNames = {"w", "scale", "gamma", "slope"};
  return std::ranges::any_of(kWeightNames,
                             [&](const char* name) { return InputNamed(op, name) == 1; });
}

// By version: whether it holds a weight, or was computed with one.
std::vector<bool> FindModel(const BlobVersions& flow, const Roles& roles) {
  std::vector<bool> in_model(flow.versions.size());
  for (int v = 0; v < std::ssize(in_model); ++v) {
    const int op = flow.versions[v].writer;
    in_model[v] = op < 0 ? roles.IsTrained(v)
                         : IsLayer(flow.net.operators[op]) ||
                               std::ranges::any_of(
                                   flow.reads[op],
                                   [&](int read) { return static_cast<bool>(in_model[read]); });
  }
  return in_model;
}

// By version: whether fills alone make it, such as a shape.
std::vector<bool> FindConstants(const BlobVersions& flow) {
  std::vector<bool> is_constant(flow.versions.size());
  for (int v = 0; v < std::ssize(is_constant); ++v) {
    const int op = flow.versions[v].writer;
    const SchemaInfo* schema = op >= 0 ? FindSchema(flow.net.operators[op]) : nullptr;
    is_constant[v] = schema != nullptr && !schema->random && !schema->stateful &&
                     std::ranges::all_of(flow.reads[op], [&](int read) {
                       return static_cast<bool>(is_constant[read]);
                     });
  }
  return is_constant;
}

// The last value of each blob before the model takes it.
Batch NamedBatch(const BlobVersions& flow, const Roles& roles, const Strings& names) {
  const std::vector<bool> in_model = FindModel(flow, roles);
  Batch batch = {.takes_rows = std::vector(flow.net.operators.size(), true)};
  for (const std::string& name : names) {
    int chosen = -1;
    for (int v = 0; v < std::ssize(flow.versions); ++v) {
      const BlobVersion& version = flow.versions[v];
      const auto is_in_pass = [&](int op) { return roles.IsInPass(op); };
      if (version.blob == name && std::ranges::any_of(version.readers, is_in_pass) &&
          (chosen < 0 || !in_model[v])) {
        chosen = v;
      }
    }
    if (chosen >= 0) batch.versions.insert(chosen);
  }
  return batch;
}

// What the forward pass brings together with weights, or with what it made of them.
Batch InputsOfModel(const BlobVersions& flow, const Roles& roles) {
  const std::vector<bool> in_model = FindModel(flow, roles);
  const std::vector<bool> is_constant = FindConstants(flow);
  Batch batch = {.takes_rows = std::vector(flow.net.operators.size(), false)};
  for (int op = 0; op < std::ssize(flow.net.operators); ++op) {
    const Operator& def = flow.net.operators[op];
    batch.takes_rows[op] = roles.of(op) == Role::kBackward;
    if (roles.of(op) != Role::kForward || !in_model[flow.writes[op][0]]) continue;
    batch.takes_rows[op] = true;
    for (int i = 0; i < std::ssize(def.inputs); ++i) {
      const int v = flow.reads[op][i];
      if (!in_model[v] && !is_constant[v] && !IsWeightInput(def, i)) batch.versions.insert(v);
    }
  }
  return batch;
}

}  // namespace

bool IsWeightInput(const Operator& op, int index) {
  return IsLayer(op) ? index > 0 : InputNamed(op, "data") == index && InputNamed(op, "indices");
}

Batch FindBatch(const BlobVersions& flow, const Roles& roles, const DataParallelOptions& options) {
  if (!options.batch.empty()) return NamedBatch(flow, roles, options.batch);
  Batch batch;
  for (int op = 0; op < std::ssize(flow.net.operators); ++op) {
    if (flow.net.operators[op].type == "TensorProtosDBInput" && roles.IsInPass(op)) {
      batch.readers.insert(op);
    }
  }
  return batch.readers.empty() ? InputsOfModel(flow, roles) : batch;
}

}  // namespace doppio::distributed
