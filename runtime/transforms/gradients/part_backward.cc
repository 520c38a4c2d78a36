#include "doppio/runtime/transforms/gradients/part_backward.h"

#include <string>
#include <utility>

#include "doppio/core/schema/differentiate.h"
#include "doppio/operators/builtin.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/transforms/gradients/schema_backward.h"

namespace doppio {
namespace {

// Its blobs are names for parts.
class PartBackward final : public SchemaBackward {
 public:
  PartBackward(Composer& op, const Operator& forward, const SchemaInfo& schema, const Parts& inputs,
               Parts outputs, const std::map<int, Part>& gradients, const std::set<int>& wanted)
      : SchemaBackward(forward, schema),
        op_(op),
        inputs_(inputs),
        outputs_(std::move(outputs)),
        gradients_(gradients),
        wanted_(wanted) {}

  std::map<int, Part> Results() const {
    std::map<int, Part> results;
    for (const auto& [index, blob] : results_) results.emplace(index, Find(blob));
    return results;
  }

  std::string input(int index) override { return Name(inputs_.at(index)); }
  std::string output(int index) override {
    RequireDeclaredOutput(index);
    if (index >= std::ssize(outputs_)) {
      outputs_ = op_.Add(forward().type, inputs_, forward().arguments, index + 1);
    }
    return Name(outputs_[index]);
  }
  bool has_output_gradient(int index) const override { return gradients_.contains(index); }
  std::string output_gradient(int index) override {
    if (has_output_gradient(index)) return Name(gradients_.at(index));
    return Name(op_.Add("ZerosLike", {Find(output(index))}));
  }

  bool wants(int index) const override { return wanted_.contains(index); }
  std::string input_gradient(int index) override {
    std::string blob = Temporary();
    SetGradient(index, blob);
    return blob;
  }
  void SetGradient(int index, const std::string& blob) override {
    if (wants(index)) results_[index] = blob;
  }
  void SetSparseGradient(int index, const std::string& indices,
                         const std::string& values) override {
    Add("SparseToDense", {indices, values, input(index)}, {input_gradient(index)}, {});
  }
  std::string Temporary() override { return std::to_string(names_++); }

  void Add(const std::string& type, Strings inputs, Strings outputs, Arguments arguments) override {
    Parts parts;
    for (const std::string& blob : inputs) parts.push_back(Find(blob));
    parts = op_.Add(type, parts, std::move(arguments), static_cast<int>(outputs.size()));
    for (size_t i = 0; i < outputs.size(); ++i) blobs_[outputs[i]] = parts[i];
  }

 private:
  std::string Name(const Part& part) { return blobs_.emplace(Temporary(), part).first->first; }

  const Part& Find(const std::string& blob) const {
    const auto found = blobs_.find(blob);
    Require(found != blobs_.end(), "the gradient of ", forward().type,
            " uses a blob that it has not written");
    return found->second;
  }

  Composer& op_;
  const Parts& inputs_;
  Parts outputs_;
  const std::map<int, Part>& gradients_;
  const std::set<int>& wanted_;
  int names_ = 0;
  std::map<std::string, Part> blobs_;
  std::map<int, std::string> results_;
};

}  // namespace

std::map<int, Part> ComposeGradients(Composer& op, const Operator& forward, const Parts& inputs,
                                     const Parts& outputs, const std::map<int, Part>& gradients,
                                     const std::set<int>& wanted) {
  const SchemaInfo& schema = GetSchema(forward);
  const GradientFunction rule = GradientRule(schema);
  Require(rule != nullptr, "its part ", forward.type, " has no gradient");
  PartBackward backward(op, forward, schema, inputs, outputs, gradients, wanted);
  rule(backward);
  return backward.Results();
}

}  // namespace doppio
