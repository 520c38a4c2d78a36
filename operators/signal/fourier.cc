// Fourier transforms as small matrix products, so both devices have them at the speed of those.

#include <bit>
#include <numbers>

#include "doppio/core/schema/differentiate.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

// Up to this length a transform is one product, and a prime one up to the next.
constexpr int64_t kLongestDirect = 64;
constexpr int64_t kLongestPrime = 512;

// Tensors are [rows, length, 2], or with a last dimension of 1 for real numbers.
class Fourier {
 public:
  Fourier(Composer& op, DType dtype) : op_(op), dtype_(dtype) {}

  // The sums of x[j] exp(sign 2 pi i j k / n).
  Part Transform(const Part& x, int sign) const {
    const int64_t n = x.shape()[1];
    int64_t factor = 1;
    for (int64_t f = 2; f * f <= n && (f <= kLongestDirect || factor == 1); ++f)
      factor = n % f == 0 ? f : factor;
    if (n <= (factor == 1 ? kLongestPrime : kLongestDirect)) return Directly(x, sign);
    return factor == 1 ? ByConvolution(x, sign) : ByFactors(x, factor, n / factor, sign);
  }

  Part Resized(const Part& x, int64_t n) const {
    const int64_t size = x.shape()[1];
    return n <= size
               ? op_.Slice(x, 1, 0, n)
               : op_.Concat({x, ZerosView(op_, dtype_, {x.shape()[0], n - size, x.shape()[2]})}, 1);
  }

 private:
  // The cosine of so many n-ths of a turn. It is exact at every quarter, and has their symmetry.
  Expr Cosine(const Expr& steps, int64_t n) const {
    const Expr within = Abs(steps) - Abs(steps) / n * n;
    const Expr from_quarter = n - 4 * Min(within, n - within);
    return Cast(
        Sin(Cast(from_quarter, DType::kFloat64) * (std::numbers::pi / 2 / static_cast<double>(n))),
        dtype_);
  }

  // The phases, which have a last dimension of 1, as complex numbers.
  Part Phases(const Expr& steps, int64_t n) const {
    return op_.Compute({},
                       [&](const Exprs&) { return Cosine(4 * steps - Position({2}) * n, 4 * n); });
  }

  Part Times(const Part& a, const Part& b) const {
    const auto real = [&](const Part& z) { return op_.Slice(z, z.rank() - 1, 0, 1); };
    if (a.shape().back() == 1) return op_.Add("Mul", {a, b});
    const Part swapped = op_.Slice(b, b.rank() - 1, 1, 2, -1);
    return op_.Compute(
        {real(a), op_.Slice(a, a.rank() - 1, 1, 1), b, swapped}, [&](const Exprs& in) {
          return in[0] * in[2] + in[1] * (in[3] * Cast(2 * Position({2}) - 1, dtype_));
        });
  }

  Part Directly(const Part& x, int sign) const {
    const auto [rows, n, parts] = std::array{x.shape()[0], x.shape()[1], x.shape()[2]};
    const Part basis = Phases(
        4 * sign * Position({n, 1, 1, 1}) * Position({n, 1}) + Position({parts, 1, 1}) * n, 4 * n);
    // As a batch, so that the matrix is not taken for a weight.
    return op_.Reshape(op_.Add("BatchMatMul", {op_.Reshape(x, {1, rows, n * parts}),
                                               op_.Reshape(basis, {1, n * parts, 2 * n})}),
                       {rows, n, 2});
  }

  // Cooley and Tukey's: transforms down the columns of a matrix, a turn, and along its rows.
  Part ByFactors(const Part& x, int64_t a, int64_t b, int sign) const {
    const int64_t rows = x.shape()[0];
    const auto turned = [&](const Part& part, int64_t outer, int64_t inner) {
      return op_.Transpose(op_.Reshape(part, {rows, outer, inner, part.shape().back()}),
                           {0, 2, 1, 3});
    };
    const Part columns = Transform(op_.Reshape(turned(x, a, b), {rows * b, a, x.shape()[2]}), sign);
    const Part twiddled =
        Times(turned(columns, b, a), Phases(sign * Position({a, 1, 1}) * Position({b, 1}), a * b));
    return op_.Reshape(turned(Transform(op_.Reshape(twiddled, {rows * a, b, 2}), sign), a, b),
                       {rows, a * b, 2});
  }

  // Bluestein's: 2 j k is j^2 + k^2 - (k - j)^2, which makes a convolution of any length.
  Part ByConvolution(const Part& x, int sign) const {
    const int64_t n = x.shape()[1];
    const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n));
    const auto chirp = [&](const Expr& place, int way) {
      return Phases(way * place * place, 2 * n);
    };
    const Part own = chirp(Position({n, 1}), sign);
    const Part filter =
        Transform(chirp(Min(Position({1, size, 1}), size - Position({1, size, 1})), -sign), -1);
    const Part spectrum = Times(Transform(Resized(Times(x, own), size), -1), filter);
    const Part sums = Times(Resized(Transform(spectrum, 1), n), own);
    return op_.Compute({sums}, [&](const Exprs& in) { return in[0] / size; });
  }

  Composer& op_;
  DType dtype_;
};

// The whole spectrum of a real signal, from its first half.
Part Mirrored(Composer& op, const Part& half, int64_t n) {
  return op.Compute({half}, [&](const Exprs& in) {
    const Expr place = Position({n, 1});
    const Expr value = TakeAlong(in[0], {1}, {Min(place, n - place)});
    return Where((2 * place > n) & (Position({half.shape()[2]}) == 1), -value, value);
  });
}

Parts Dft(Composer& op) {
  constexpr int64_t kLongest = 1 << 28;
  const TensorSpec& spec = op.input(0);
  Require(spec.rank() >= 2 && (spec.shape.back() == 1 || spec.shape.back() == 2),
          "the last dimension must hold a real part, and may hold an imaginary one");
  const int axis =
      CanonicalAxis(IntInputOrArg(op, IsGiven(op, 2) ? 2 : op.num_inputs(), "axis"), spec.rank());
  Require(axis < spec.rank() - 1, "`axis` cannot be the last dimension");
  const bool is_inverse = op.arg<bool>("inverse");
  const bool is_half = op.arg<bool>("onesided");
  const int64_t given = spec.shape[axis];
  const int64_t n = IsGiven(op, 1)          ? op.input_values(1).at(0)
                    : is_half && is_inverse ? 2 * (given - 1)
                                            : given;
  Require(0 < n && n <= kLongest, "the length is ", n, ", and must be from 1 to 2^28");
  Require(!is_half || is_inverse || spec.shape.back() == 1,
          "a one-sided transform takes real numbers");

  const Fourier fourier(op, Widened(spec.dtype));
  const Part x = Moved(op, CastPart(op, op.input_part(0), Widened(spec.dtype)), axis, -2);
  Shape shape = x.shape();
  Part y = op.Reshape(x, {SizeBefore(shape, x.rank() - 2), given, shape.back()});
  y = is_half && is_inverse ? Mirrored(op, fourier.Resized(y, n / 2 + 1), n)
                            : fourier.Resized(y, n);
  y = fourier.Transform(y, is_inverse ? 1 : -1);
  if (is_half) y = is_inverse ? op.Slice(y, 2, 0, 1) : op.Slice(y, 1, 0, n / 2 + 1);
  if (is_inverse) y = op.Compute({y}, [&](const Exprs& in) { return in[0] / n; });
  std::copy(y.shape().begin() + 1, y.shape().end(), shape.end() - 2);
  return {Moved(op, op.Reshape(CastPart(op, y, spec.dtype), shape), -2, axis)};
}

Parts Stft(Composer& op) {
  Part x = op.input_part(0);
  if (x.rank() == 2) x = op.Reshape(x, {x.shape()[0], x.shape()[1], 1});
  Require(x.rank() == 3, "the signal must be [batch, samples, 1 or 2]");
  const int64_t step = op.input_values(1).at(0);
  const int64_t length = IsGiven(op, 3)   ? op.input_values(3).at(0)
                         : IsGiven(op, 2) ? op.input(2).size()
                                          : x.shape()[1];
  Require(step > 0 && 0 < length && length <= x.shape()[1], "frames of ", length, " samples, ",
          step, " apart, do not fit a signal of ", x.shape()[1]);
  const int64_t count = (x.shape()[1] - length) / step + 1;
  Part frames =
      op.View(x, {x.dtype(), {x.shape()[0], count, length, x.shape()[2]}},
              {x.strides[0], count > 1 ? step * x.strides[1] : 0, x.strides[1], x.strides[2]}, 0);
  if (IsGiven(op, 2)) frames = op.Add("Mul", {frames, Coefficients(op, 2, {length, 1})});
  const Part spectra = op.Add("DFT", {frames}, {{"onesided", op.argument("onesided")}});
  if (x.shape()[2] == 2) return {spectra};
  // Exporters write atan2 with `imaginary > 0`, and so take +0 for a phase of -pi, where models
  // were trained on +pi. The bins that are purely real therefore lean up, by far less than
  // rounding.
  return {op.Compute({spectra}, [&](const Exprs& in) {
    const Expr bin = Position({spectra.shape()[2], 1});
    const Expr is_zero = ((bin == 0) | (2 * bin == length)) & (Position({2}) == 1);
    return Where(is_zero, Cast(1e-30, x.dtype()), in[0]);
  })};
}

}  // namespace

DOPPIO_OPERATORS(fourier, registry) {
  registry.Add(
      Schema("DFT")
          .Doc(
              "The discrete Fourier transform along one dimension, in n log n time for any length.")
          .Input("X", kFloatTypes,
                 "Its last dimension holds the real part, and may hold the imaginary one.")
          .OptionalInput(
              "length", kIntegerTypes,
              "X is cut, or padded with zeros, to it. An empty int64 vector stands for none.")
          .OptionalInput("axis", kIntegerTypes, "In place of the argument.")
          .Output("Y")
          .Arg("axis", -2, "The dimension.")
          .Arg("inverse", false, "The inverse transform, which divides by the length.")
          .Arg("onesided", false, "The signal is real, and its spectrum ends at half the length.")
          .Composite(Dft)
          .Gradient(Differentiate));
  registry.Add(Schema("STFT")
                   .Doc("The DFT of each frame of a signal.")
                   .Input("X", kFloatTypes, "[batch, samples, 1 or 2]")
                   .Input("step", kIntegerTypes, "From one frame to the next.")
                   .OptionalInput("window", kFloatTypes | DTypeSet{DType::kInt64},
                                  "Multiplies each frame. An empty int64 vector stands for none.")
                   .OptionalInput("length", kIntegerTypes, "Of a frame; else that of the window.")
                   .Output("Y", "[batch, frames, frequencies, 2]")
                   .Arg("onesided", true, "As in DFT.")
                   .Composite(Stft));
}

}  // namespace doppio
