#pragma once

#include <cstdint>
#include <utility>

#include "doppio/core/expr.h"

namespace doppio {

// Random tensors of one shape. Each element is a function of the key and its position alone, so
// threads and devices agree. Every call draws numbers that are independent of the earlier ones.
class RandomSource {
 public:
  // `key` is the input that Schema::Random adds.
  RandomSource(Expr key, const Shape& shape) : key_(std::move(key)), position_(Position(shape)) {}

  // In [0, 1), as float32 or float64.
  Expr Unit(DType dtype);
  // With mean 0 and deviation 1, as float32 or float64.
  Expr Normal(DType dtype);
  // From `low` to `high`, both included. They are scalars of one integer dtype.
  Expr Integer(const Expr& low, const Expr& high);

 private:
  Expr Bits();

  Expr key_;
  Expr position_;
  uint64_t draws_ = 0;
};

}  // namespace doppio
