#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/tensor.h"

namespace doppio {

struct ExprNode;

// A tensor that is described, not computed. An operator written with these functions needs no
// kernel: it runs vectorized on the CPU and on the GPU, and fuses with its neighbours.
//
// Operands broadcast as in NumPy and must have one dtype; a C++ number takes the dtype of the
// other operand. float16 and bfloat16 are computed in float32 and rounded at the operator's
// output. Integers wrap. Each function rounds once: a product never merges with a sum.
class DOPPIO_API Expr {
 public:
  Expr(std::integral auto number) : Expr(Literal(static_cast<int64_t>(number))) {}
  Expr(std::floating_point auto number) : Expr(Literal(static_cast<double>(number))) {}
  Expr(std::shared_ptr<const ExprNode> node, TensorSpec spec)
      : node_(std::move(node)), spec_(std::move(spec)) {}

  const TensorSpec& spec() const { return spec_; }
  DType dtype() const { return spec_.dtype; }
  const Shape& shape() const { return spec_.shape; }
  int rank() const { return spec_.rank(); }
  const std::shared_ptr<const ExprNode>& node() const { return node_; }

 private:
  static Expr Literal(int64_t number);
  static Expr Literal(double number);

  std::shared_ptr<const ExprNode> node_;
  TensorSpec spec_;
};

using Exprs = CheckedList<Expr>;

// Sources.
DOPPIO_API Expr Constant(const Tensor& tensor);
// Each element's row-major position, as int64.
DOPPIO_API Expr Position(const Shape& shape);
// A bool matrix that is true where column - row >= k, or <= k. What a Where on it throws away is
// not loaded.
DOPPIO_API Expr UpperTriangle(int64_t rows, int64_t columns, int64_t k);
DOPPIO_API Expr LowerTriangle(int64_t rows, int64_t columns, int64_t k);

// Shapes, as in NumPy.
DOPPIO_API Expr Reshape(const Expr& x, const Shape& shape);
DOPPIO_API Expr BroadcastTo(const Expr& x, const Shape& shape);
DOPPIO_API Expr Transpose(const Expr& x, const std::vector<int64_t>& axes);

// An indexed load, along up to three axes: each element is that of x at its own place, except that
// along axes[k] it is at indices[k]. The indices are integers, and broadcast with one another and
// with the other axes of x. One that is negative or past the end fails the run, even under a Where.
DOPPIO_API Expr TakeAlong(const Expr& x, const std::vector<int64_t>& axes, const Exprs& indices);

// Rounds to nearest. Integers wrap. A float truncates toward zero and saturates at int64 or, for
// any narrower integer, at int32; NaN gives 0. Anything but zero is true.
DOPPIO_API Expr Cast(const Expr& x, DType dtype);

// Arithmetic. Integer division truncates, and is an error by zero. Min and Max pass NaN on.
DOPPIO_API Expr operator+(const Expr& a, const Expr& b);
DOPPIO_API Expr operator-(const Expr& a, const Expr& b);
DOPPIO_API Expr operator*(const Expr& a, const Expr& b);
DOPPIO_API Expr operator/(const Expr& a, const Expr& b);
DOPPIO_API Expr operator-(const Expr& x);
DOPPIO_API Expr Abs(const Expr& x);
DOPPIO_API Expr Min(const Expr& a, const Expr& b);
DOPPIO_API Expr Max(const Expr& a, const Expr& b);

// Comparisons give bool.
DOPPIO_API Expr operator==(const Expr& a, const Expr& b);
DOPPIO_API Expr operator!=(const Expr& a, const Expr& b);
DOPPIO_API Expr operator<(const Expr& a, const Expr& b);
DOPPIO_API Expr operator<=(const Expr& a, const Expr& b);
DOPPIO_API Expr operator>(const Expr& a, const Expr& b);
DOPPIO_API Expr operator>=(const Expr& a, const Expr& b);
// Copies the chosen element's bits, for any dtype.
DOPPIO_API Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false);

// For bool and integers; `!` is for bool alone.
DOPPIO_API Expr operator&(const Expr& a, const Expr& b);
DOPPIO_API Expr operator|(const Expr& a, const Expr& b);
DOPPIO_API Expr operator^(const Expr& a, const Expr& b);
DOPPIO_API Expr operator!(const Expr& x);
// For int32 and int64. Zeros come in from the left.
DOPPIO_API Expr ShiftRight(const Expr& x, int bits);

// For floats. These four are exact; Round takes ties to even.
DOPPIO_API Expr Sqrt(const Expr& x);
DOPPIO_API Expr Floor(const Expr& x);
DOPPIO_API Expr Ceil(const Expr& x);
DOPPIO_API Expr Round(const Expr& x);

// For floats. docs/accuracy.md has each function's error.
DOPPIO_API Expr Exp(const Expr& x);
DOPPIO_API Expr Expm1(const Expr& x);
DOPPIO_API Expr Log(const Expr& x);
DOPPIO_API Expr Log1p(const Expr& x);
DOPPIO_API Expr Sin(const Expr& x);
DOPPIO_API Expr Cos(const Expr& x);
DOPPIO_API Expr Tan(const Expr& x);
DOPPIO_API Expr Asin(const Expr& x);
DOPPIO_API Expr Acos(const Expr& x);
DOPPIO_API Expr Atan(const Expr& x);
DOPPIO_API Expr Sinh(const Expr& x);
DOPPIO_API Expr Cosh(const Expr& x);
DOPPIO_API Expr Tanh(const Expr& x);
DOPPIO_API Expr Erf(const Expr& x);
// P(Z <= x) for a standard normal Z. It keeps the small tail, which 1 + erf cancels to nothing.
DOPPIO_API Expr NormalCdf(const Expr& x);
DOPPIO_API Expr Sigmoid(const Expr& x);
DOPPIO_API Expr Rsqrt(const Expr& x);
DOPPIO_API Expr Cbrt(const Expr& x);
DOPPIO_API Expr Pow(const Expr& base, const Expr& exponent);

// clamp(round_half_even(x * (1 / scale)) + zero_point), in float32. NaN gives the zero point.
DOPPIO_API Expr Quantize(const Expr& x, DType dtype, const Quantization& quantization);
// scale * (x - zero_point), as float32.
DOPPIO_API Expr Dequantize(const Expr& x);
// The stored integers of a quantized tensor, and the reverse.
DOPPIO_API Expr StoredIntegers(const Expr& x);
DOPPIO_API Expr WithQuantization(const Expr& integers, const Quantization& quantization);

// The reduced axes stay, with size 1. Sums are tree-shaped and the same from run to run. The
// maximum and minimum pass NaN on, and of no elements they are an error.
DOPPIO_API Expr ReduceSum(const Expr& x, const std::vector<int64_t>& axes);
DOPPIO_API Expr ReduceMax(const Expr& x, const std::vector<int64_t>& axes);
DOPPIO_API Expr ReduceMin(const Expr& x, const std::vector<int64_t>& axes);
// 0 of no elements. Integers are summed as int64, and the quotient is truncated.
DOPPIO_API Expr ReduceMean(const Expr& x, const std::vector<int64_t>& axes);

}  // namespace doppio
