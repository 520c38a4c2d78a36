#pragma once

#include <algorithm>
#include <span>

#include "doppio/core/op_context.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/checked_net.h"

namespace doppio {

// The most elements that count as a shape or the like, and not as data.
inline constexpr int64_t kMaxKnownElements = 1024;

// The part of OpContext that is the same for schemas, kernels and dynamic kernels.
template <class Interface>
class OperatorContext : public Interface {
 public:
  OperatorContext(const CheckedOperator& op, std::span<const TensorSpec> inputs)
      : op_(op), inputs_(inputs) {}

  int num_inputs() const override { return static_cast<int>(inputs_.size()); }
  int num_outputs() const override { return static_cast<int>(op_.outputs.size()); }

  const TensorSpec& input(int index) const override {
    RequireInput(index);
    Require(inputs_[index] != NotATensor(), "input ", index, " does not hold a tensor");
    return inputs_[index];
  }

  const std::string& input_name(int index) const override {
    RequireInput(index);
    return op_.def->inputs[index];
  }

  Ints input_values(int index) const override {
    const TensorSpec& spec = input(index);
    Require((kIntegerTypes | kBoolType).contains(spec.dtype) && spec.size() <= kMaxKnownElements,
            "input ", index, " is ", spec, ", but must be at most ", kMaxKnownElements,
            " integers");
    return KnownInput(index).To(kCpu).Cast(DType::kInt64).template ToVector<int64_t>();
  }

  bool overwrites(int index) const override {
    return index < num_inputs() && op_.inputs.at(index) != kNoBlob &&
           std::ranges::count(op_.outputs, op_.inputs[index]) > 0;
  }

  bool has_arg(std::string_view name) const override { return op_.def->arguments.contains(name); }

  const ArgumentValue& argument(std::string_view name) const override {
    return ArgumentOf(*op_.schema, *op_.def, name);
  }

 protected:
  const CheckedOperator& op() const { return op_; }
  void RequireInput(int index) const {
    Require(index >= 0 && index < num_inputs(), "there is no input ", index);
  }
  void RequireOutput(int index) const {
    Require(index >= 0 && index < num_outputs(), "there is no output ", index);
  }

 private:
  virtual Tensor KnownInput(int index) const = 0;

  const CheckedOperator& op_;
  std::span<const TensorSpec> inputs_;
};

}  // namespace doppio
