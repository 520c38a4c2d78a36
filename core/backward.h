#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"

namespace doppio {

// Where a schema writes the operators that compute its inputs' gradients. They are written for any
// shapes, so this deals in the names of blobs.
class DOPPIO_API Backward {
 public:
  virtual ~Backward() = default;

  // The forward operator. Its blobs may have been overwritten since: read them through input() and
  // output().
  virtual const Operator& forward() const = 0;
  // The net's value, else the schema's default.
  virtual const ArgumentValue& argument(std::string_view name) const = 0;

  virtual std::string input(int index) = 0;
  virtual std::string output(int index) = 0;
  virtual bool has_output_gradient(int index) const = 0;
  // Zeros if the loss does not depend on the output.
  virtual std::string output_gradient(int index) = 0;

  // Whether anything needs this input's gradient. One that is computed all the same is dropped.
  virtual bool wants(int index) const = 0;
  // A new blob, which the caller must write. An input that is never asked for has no gradient.
  virtual std::string input_gradient(int index) = 0;
  // The gradient is a blob that exists.
  virtual void SetGradient(int index, const std::string& blob) = 0;
  // Row i of `values` adds to row indices[i] of the gradient, and the rest is zero.
  virtual void SetSparseGradient(int index, const std::string& indices,
                                 const std::string& values) = 0;
  // A new blob, for a value on the way.
  virtual std::string Temporary() = 0;

  virtual void Add(const std::string& type, Strings inputs, Strings outputs,
                   Arguments arguments) = 0;
  // With the forward operator's arguments, as Caffe2's gradient operators take them.
  void Add(const std::string& type, Strings inputs, Strings outputs) {
    Add(type, std::move(inputs), std::move(outputs), forward().arguments);
  }

  int num_inputs() const { return static_cast<int>(forward().inputs.size()); }
  int num_outputs() const { return static_cast<int>(forward().outputs.size()); }
  template <class T>
  decltype(auto) arg(std::string_view name) const {
    return argument(name).as<T>();
  }
};

// For Schema::Gradient. Differentiates the views, expressions and operators that the operator is
// made of, each of which must have a gradient.
DOPPIO_API void Differentiate(Backward& backward);
// For Schema::Gradient. Small changes to the inputs leave the outputs as they are.
inline void ZeroGradient(Backward& /*backward*/) {}

}  // namespace doppio
