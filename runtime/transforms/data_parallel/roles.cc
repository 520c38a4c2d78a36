#include "doppio/runtime/transforms/data_parallel/roles.h"

#include <algorithm>
#include <map>
#include <string>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/operator_table.h"

namespace doppio::distributed {

bool IsGradientOperator(const Operator& op) {
  return op.is_gradient || (op.type.ends_with("Gradient") && op.type != "StopGradient");
}

std::optional<int> InputNamed(const Operator& op, std::string_view name) {
  const SchemaInfo* schema = FindSchema(op);
  if (schema == nullptr) return std::nullopt;
  for (int i = 0; i < std::min(std::ssize(schema->inputs), std::ssize(op.inputs)); ++i) {
    if (Lowercase(schema->inputs[i].name) == name) return i;
  }
  return std::nullopt;
}

Roles::Roles(const BlobVersions& flow)
    : flow_(flow),
      roles_(flow.net.operators.size(), Role::kOther),
      from_gradient_(flow.versions.size()),
      is_state_(flow.versions.size()),
      is_trained_(flow.versions.size()) {
  std::map<std::string_view, int> given;
  for (int v = 0; v < std::ssize(flow.versions); ++v) {
    if (flow.versions[v].writer < 0) given.emplace(flow.versions[v].blob, v);
    is_state_[v] = flow.versions[v].writer >= 0 && given.contains(flow.versions[v].blob);
  }
  FollowGradients();
  MarkPasses();
  MarkUpdates();
  for (int v = 0; v < std::ssize(flow.versions); ++v) {
    const BlobVersion& version = flow.versions[v];
    if (is_state_[v] && ReadsGradient(version.writer)) is_trained_[given[version.blob]] = true;
  }
}

bool Roles::IsFromBackwardPass(int version) const {
  const int writer = flow_.versions[version].writer;
  return writer >= 0 && of(writer) == Role::kBackward;
}

bool Roles::ReadsGradient(int op) const {
  return std::ranges::any_of(flow_.reads[op], [&](int v) { return IsFromGradient(v); });
}

void Roles::FollowGradients() {
  for (int op = 0; op < std::ssize(roles_); ++op) {
    const Operator& def = flow_.net.operators[op];
    // Caffe2 does not mark the operators that join the gradients of a blob with several readers.
    const bool joins_gradients =
        (def.type == "Sum" || def.type == "Concat") &&
        std::ranges::all_of(flow_.reads[op], [&](int v) { return IsFromBackwardPass(v); });
    if (IsGradientOperator(def) || joins_gradients) roles_[op] = Role::kBackward;
    for (const int v : flow_.writes[op]) {
      from_gradient_[v] = of(op) == Role::kBackward || (ReadsGradient(op) && !IsState(v));
    }
  }
}

// An update is in no pass, even if a later pass reads the new weights.
void Roles::MarkPasses() {
  for (auto op = static_cast<int>(roles_.size()); op-- > 0;) {
    if (!IsInPass(op)) continue;
    for (const int v : flow_.reads[op]) {
      const int writer = flow_.versions[v].writer;
      if (writer < 0 || IsInPass(writer) || (IsState(v) && ReadsGradient(writer))) continue;
      roles_[writer] = ReadsGradient(writer) ? Role::kBackward : Role::kForward;
    }
  }
}

void Roles::MarkUpdates() {
  for (auto op = static_cast<int>(roles_.size()); op-- > 0;) {
    if (of(op) == Role::kOther && ReadsGradient(op) &&
        std::ranges::any_of(flow_.writes[op], [&](int v) { return IsState(v); })) {
      roles_[op] = Role::kUpdate;
    }
    if (of(op) != Role::kUpdate) continue;
    for (const int v : flow_.reads[op]) {
      const int writer = flow_.versions[v].writer;
      if (writer >= 0 && !IsInPass(writer)) roles_[writer] = Role::kUpdate;
    }
  }
}

}  // namespace doppio::distributed
