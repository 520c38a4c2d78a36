#pragma once

// Tensors as plain numbers, read, rounded and written without Doppio's kernels.

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "doppio/runtime/testing.h"

namespace doppio::test {

// Holds every element of every dtype exactly.
using Real = long double;
using Reals = std::vector<Real>;
static_assert(std::numeric_limits<Real>::digits >= 64);

inline constexpr Real kInf = std::numeric_limits<Real>::infinity();
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

// The lowest and highest finite value of a dtype, or of the integers that store it.
Real Lowest(DType dtype);
Real Highest(DType dtype);
// The distance between the floats around `x`.
Real Ulp(DType dtype, Real x);
// As the Cast operator is documented to convert an integer, and a float.
Real CastInteger(Real x, DType dtype);
Real CastFloat(Real x, DType dtype);

// In row-major order.
Reals Values(const Tensor& tensor);
// Floats are rounded, and integers wrap.
Tensor Make(const TensorSpec& spec, const Reals& values);
Tensor Make(const Shape& shape, const Reals& values);  // As float32.
Tensor Generate(const TensorSpec& spec, const std::function<Real(int64_t position)>& element);

// Zeros, limits, ties, subnormals, infinities and NaN, as far as the dtype has them.
Reals SpecialValues(DType dtype);
// Seeded. It mixes the special values with small and large ones.
Tensor Sample(const TensorSpec& spec, uint64_t seed = 0);
// Applies `function` to one element of each input, broadcast as in NumPy.
Tensor Map(DType dtype, const Tensors& inputs, const std::function<Real(const Reals&)>& function);

// The same elements in borrowed memory on `device`, `offset` elements past an aligned address.
// Empty strides mean contiguous.
Tensor LaidOut(const Tensor& tensor, Device device, int64_t offset, Strides strides = {});
// The same, with the dimensions in reverse order, a gap after each element, and one run backwards.
Tensor Scattered(const Tensor& tensor, Device device);

testing::AssertionResult Same(const Tensor& actual, const Tensor& expected,
                              const Tolerance& tolerance = {.signed_zeros = true});

}  // namespace doppio::test
