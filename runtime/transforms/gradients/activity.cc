#include "doppio/runtime/transforms/gradients/activity.h"

#include <algorithm>
#include <string>

#include "doppio/core/schema/differentiate.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/transforms/gradients/schema_backward.h"

namespace doppio {
namespace {

// Learns which inputs a schema gives a gradient, and writes nothing.
class Probe final : public SchemaBackward {
 public:
  Probe(const Operator& op, const SchemaInfo& schema, const std::vector<bool>& wanted)
      : SchemaBackward(op, schema), wanted_(wanted), given_(wanted.size()) {}

  const std::vector<bool>& given() const { return given_; }

  std::string input(int /*index*/) override { return ""; }
  std::string output(int /*index*/) override { return ""; }
  bool has_output_gradient(int /*index*/) const override { return true; }
  std::string output_gradient(int /*index*/) override { return ""; }
  bool wants(int index) const override { return index < num_inputs() && wanted_[index]; }
  std::string input_gradient(int index) override {
    if (wants(index)) given_[index] = true;
    return "";
  }
  void SetGradient(int index, const std::string& /*blob*/) override { input_gradient(index); }
  void SetSparseGradient(int index, const std::string& /*indices*/,
                         const std::string& /*values*/) override {
    input_gradient(index);
  }
  std::string Temporary() override { return ""; }
  void Add(const std::string& /*type*/, Strings /*inputs*/, Strings /*outputs*/,
           Arguments /*arguments*/) override {}

 private:
  const std::vector<bool>& wanted_;
  std::vector<bool> given_;
};

// Of the active inputs, those that pass a change on. An operator that has no gradient, or is at
// fault, passes all on, so that the backward pass reports it if the loss depends on it.
std::vector<bool> PassingInputs(const Operator& op, std::vector<bool> active) {
  const SchemaInfo* schema = FindSchema(op);
  if (schema == nullptr || schema->inputs.empty()) return active;
  for (size_t i = 0; i < active.size(); ++i) {
    const DTypeSet dtypes = InputPort(*schema, i).dtypes;
    if ((dtypes | kIntegerTypes | kBoolType) == (kIntegerTypes | kBoolType)) active[i] = false;
  }
  const GradientFunction rule = GradientRule(*schema);
  if (!rule || std::ranges::count(active, true) == 0) return active;
  try {
    CheckAgainstSchema(op, *schema);
    Probe probe(op, *schema, active);
    rule(probe);
    return probe.given();
  } catch (const Error&) {
    return active;
  }
}

}  // namespace

Activity::Activity(const Net& net, const BlobVersions& history, const std::vector<int>& parameters,
                   int end)
    : is_active(history.versions.size()), readers(history.versions.size()) {
  for (const int version : parameters) is_active[version] = true;
  for (int index = 0; index < end; ++index) {
    const std::vector<int>& inputs = history.reads[index];
    std::vector<bool> active;
    active.reserve(inputs.size());
    for (const int version : inputs) active.push_back(is_active[version]);
    const std::vector<bool>& passing =
        wants.emplace_back(PassingInputs(net.operators[index], active));
    if (std::ranges::count(passing, true) == 0) continue;
    for (size_t i = 0; i < inputs.size(); ++i) readers[inputs[i]] += passing[i] ? 1 : 0;
    for (const int version : history.writes[index]) is_active[version] = true;
  }
}

}  // namespace doppio
