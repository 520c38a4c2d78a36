#include "doppio/runtime/io/numbers.h"

#include <cmath>

namespace doppio::io {

Tensor Narrowed(const Tensor& numbers, DType dtype) {
  Require(kUnquantizedTypes.contains(dtype), "numbers cannot be read as ", dtype);
  Tensor narrow = numbers.Cast(dtype);
  const std::vector<double> before = numbers.Cast(DType::kFloat64).ToVector<double>();
  const std::vector<double> after = narrow.Cast(DType::kFloat64).ToVector<double>();
  for (size_t i = 0; i < before.size(); ++i) {
    const bool is_kept = kFloatTypes.contains(dtype) ? std::isinf(before[i]) == std::isinf(after[i])
                                                     : before[i] == after[i];
    Require(is_kept, dtype, " cannot hold ", before[i]);
  }
  return narrow;
}

}  // namespace doppio::io
