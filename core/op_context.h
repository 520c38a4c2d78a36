#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/arguments.h"
#include "doppio/core/tensor.h"

namespace doppio {

// One operator of a net, as its schema and its kernels see it.
class DOPPIO_API OpContext {
 public:
  virtual ~OpContext() = default;

  virtual int num_inputs() const = 0;
  virtual int num_outputs() const = 0;
  virtual const TensorSpec& input(int index) const = 0;
  // The blob's name, for what the operator prints. Empty inside a composite operator.
  virtual const std::string& input_name(int index) const = 0;
  // The elements of a small integer input, such as a shape. They become part of the shape
  // signature; if the net computes them, the rest of it is compiled once they are there.
  virtual Ints input_values(int index) const = 0;
  // Whether an output has this input's name.
  virtual bool overwrites(int index) const = 0;

  // Whether the net gives the argument.
  virtual bool has_arg(std::string_view name) const = 0;
  // The net's value, else the schema's default. Fails if there is neither.
  virtual const ArgumentValue& argument(std::string_view name) const = 0;
  template <class T>
  decltype(auto) arg(std::string_view name) const {
    return argument(name).as<T>();
  }
};

}  // namespace doppio
