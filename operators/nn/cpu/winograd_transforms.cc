#include "doppio/operators/nn/cpu/winograd_transforms.h"

#include <array>
#include <cmath>
#include <numbers>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/nn/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using C = Channels<float>;
using Vector = C::Vector;
template <size_t kSize>
using Line = std::array<Vector, kSize>;

HWY_INLINE Vector Times(float a, Vector x) { return C::Splat(a) * x; }
HWY_INLINE Vector PlusTimes(Vector y, float a, Vector x) { return hn::MulAdd(C::Splat(a), x, y); }
HWY_INLINE Vector MinusTimes(Vector y, float a, Vector x) {
  return hn::NegMulAdd(C::Splat(a), x, y);
}

// In one dimension. The filter is transformed on every run, so it is only evaluated at the points,
// and the input's transform has the interpolation's divisors.
//
// F(2, 3) at 0, 1, -1 and infinity.
struct Two {
  static constexpr int kOutputs = 2;

  static HWY_INLINE Line<4> Filter(const Line<3>& g) {
    const Vector even = g[0] + g[2];
    return {g[0], even + g[1], even - g[1], g[2]};
  }
  static HWY_INLINE Line<4> Input(const Line<4>& d) {
    return {d[0] - d[2], Times(0.5F, d[2] + d[1]), Times(0.5F, d[2] - d[1]), d[3] - d[1]};
  }
  static HWY_INLINE Line<2> Output(const Line<4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
  static HWY_INLINE Line<4> OutputGradient(const Line<2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }
  static HWY_INLINE Line<3> FilterGradient(const Line<4>& m) {
    const Vector even = m[1] + m[2];
    return {m[0] + even, m[1] - m[2], even + m[3]};
  }
};

// F(4, 3) at 0, a, -a, b, -b and infinity. With ab = 1 the terms have like sizes, and round less.
struct Four {
  static constexpr int kOutputs = 4;
  static constexpr float kB = std::numbers::sqrt2_v<float>;
  static constexpr float kA = kB / 2;

  static HWY_INLINE Line<6> Filter(const Line<3>& g) {
    const Vector at_a = PlusTimes(g[0], 0.5F, g[2]);
    const Vector at_b = PlusTimes(g[0], 2, g[2]);
    return {g[0],
            PlusTimes(at_a, kA, g[1]),
            MinusTimes(at_a, kA, g[1]),
            PlusTimes(at_b, kB, g[1]),
            MinusTimes(at_b, kB, g[1]),
            g[2]};
  }
  static HWY_INLINE Line<6> Input(const Line<6>& d) {
    constexpr float kOverA = -2.0F / 3;
    constexpr float kOverB = 1.0F / 6;
    const Vector even_a = Times(kOverA, MinusTimes(d[4], 2, d[2]));
    const Vector odd_a = MinusTimes(d[3], 2, d[1]);
    const Vector even_b = Times(kOverB, MinusTimes(d[4], 0.5F, d[2]));
    const Vector odd_b = MinusTimes(d[3], 0.5F, d[1]);
    return {MinusTimes(d[0] + d[4], 2.5F, d[2]),    PlusTimes(even_a, kOverA * kA, odd_a),
            MinusTimes(even_a, kOverA * kA, odd_a), PlusTimes(even_b, kOverB * kB, odd_b),
            MinusTimes(even_b, kOverB * kB, odd_b), MinusTimes(d[1] + d[5], 2.5F, d[3])};
  }
  static HWY_INLINE Line<4> Output(const Line<6>& m) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, PlusTimes(Times(kA, odd_a), kB, odd_b),
            PlusTimes(Times(0.5F, even_a), 2, even_b),
            PlusTimes(PlusTimes(m[5], kA / 2, odd_a), 2 * kB, odd_b)};
  }
  static HWY_INLINE Line<6> OutputGradient(const Line<4>& y) {
    const Vector even_a = PlusTimes(y[0], 0.5F, y[2]);
    const Vector odd_a = PlusTimes(y[1], 0.5F, y[3]);
    const Vector even_b = PlusTimes(y[0], 2, y[2]);
    const Vector odd_b = PlusTimes(y[1], 2, y[3]);
    return {y[0],
            PlusTimes(even_a, kA, odd_a),
            MinusTimes(even_a, kA, odd_a),
            PlusTimes(even_b, kB, odd_b),
            MinusTimes(even_b, kB, odd_b),
            y[3]};
  }
  static HWY_INLINE Line<3> FilterGradient(const Line<6>& m) {
    const Vector even_a = m[1] + m[2];
    const Vector even_b = m[3] + m[4];
    return {m[0] + even_a + even_b, PlusTimes(Times(kA, m[1] - m[2]), kB, m[3] - m[4]),
            PlusTimes(PlusTimes(m[5], 0.5F, even_a), 2, even_b)};
  }
};

// Applies a transform to the columns of a square, and then to its rows.
template <size_t kFrom, size_t kTo, class Load, class Store>
HWY_INLINE void Transform(Line<kTo> (*transform)(const Line<kFrom>&), const Load& load,
                          const Store& store) {
  std::array<Line<kFrom>, kTo> rows;
#pragma GCC unroll 8
  for (size_t j = 0; j < kFrom; ++j) {
    Line<kFrom> column;
#pragma GCC unroll 8
    for (size_t i = 0; i < kFrom; ++i) column[i] = load(i, j);
    const Line<kTo> done = transform(column);
#pragma GCC unroll 8
    for (size_t i = 0; i < kTo; ++i) rows[i][j] = done[i];
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kTo; ++i) {
    const Line<kTo> done = transform(rows[i]);
#pragma GCC unroll 8
    for (size_t j = 0; j < kTo; ++j) store(i, j, done[j]);
  }
}

template <class F>
struct Tiles {
  static constexpr int64_t kSide = F::kOutputs + 2;

  // Bit i is set if `first + i` is from 0 to `size`.
  static HWY_INLINE unsigned Inside(int64_t first, int64_t size) {
    unsigned bits = 0;
    for (int i = 0; i < kSide; ++i) bits |= first + i >= 0 && first + i < size ? 1U << i : 0;
    return bits;
  }

  // Transforms a square of images of `height` x `width`, with zeros outside them.
  template <size_t kFrom>
  static HWY_INLINE void Square(Line<kSide> (*transform)(const Line<kFrom>&),
                                const std::byte* images, int64_t height, int64_t width,
                                int64_t channels, int64_t pitch, TileCorner corner, Points to) {
    const unsigned rows = Inside(corner.row, height);
    const unsigned columns = Inside(corner.column, width);
    const int64_t line = width * pitch;
    const int64_t first = (corner.image * height + corner.row) * line + corner.column * pitch;
    for (int64_t at = 0, count = channels; count > 0; count -= C::kLanes, at += C::kBytes) {
      std::byte* const points = to.data + InPanels(at, to.panel_bytes);
      Transform(
          transform,
          [&](int64_t i, int64_t j) HWY_ATTR {
            const bool is_inside = (rows >> i & columns >> j & 1) != 0;
            return is_inside ? C::Load(images + (first + at + i * line + j * pitch), count)
                             : C::Splat(0);
          },
          [&](int64_t i, int64_t j, Vector v)
              HWY_ATTR { C::Store(v, points + (i * kSide + j) * to.step); });
    }
  }

  static HWY_FLATTEN void Input(const Geometry& g, const std::byte* x, TileCorner corner,
                                Points to) {
    Square(F::Input, x, g.axes[1].input, g.axes[2].input, g.channels, g.x_pitch,
           {corner.image, corner.row - g.axes[1].pad_before, corner.column - g.axes[2].pad_before},
           to);
  }

  static HWY_FLATTEN void OutputGradient(const Geometry& g, const std::byte* dy, TileCorner corner,
                                         Points to) {
    Square(F::OutputGradient, dy, g.axes[1].output, g.axes[2].output, g.output_channels, g.y_pitch,
           corner, to);
  }

  static HWY_FLATTEN void FilterGradient(Points from, int64_t columns, std::byte* taps,
                                         int64_t tap_step, bool continues) {
    for (int64_t at = 0, count = columns; count > 0; count -= C::kLanes, at += C::kBytes) {
      Transform(
          F::FilterGradient,
          [&](int64_t i, int64_t j)
              HWY_ATTR { return C::Load(from.data + at + (i * kSide + j) * from.step); },
          [&](int64_t i, int64_t j, Vector v) HWY_ATTR {
            std::byte* const tap = taps + at + (i * 3 + j) * tap_step;
            C::Store(continues ? v + C::Load(tap, count) : v, tap, count);
          });
    }
  }

  static HWY_FLATTEN void Filter(const std::byte* panel, int64_t tap_step, int64_t depth,
                                 Points to) {
    for (int64_t at = 0; at < depth * kLineBytes; at += C::kBytes) {
      std::byte* next = to.data + at;
      Transform(
          F::Filter,
          [&](int64_t i, int64_t j)
              HWY_ATTR { return C::Load(panel + (i * 3 + j) * tap_step + at); },
          [&](int64_t, int64_t, Vector v) HWY_ATTR {
            C::Store(v, next);
            next += to.step;
          });
    }
  }

  // The sum for one pixel, of the output channels `at` bytes in.
  static HWY_NOINLINE Vector DirectSum(const Geometry& g, const Operands& operands,
                                       TileCorner pixel, int64_t at) {
    const int64_t tap_step = g.channels * kLineBytes;
    Vector sum = C::Splat(0);
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t row = g.axes[1].Source(pixel.row, tap / 3);
      const int64_t column = g.axes[2].Source(pixel.column, tap % 3);
      if (row < 0 || row >= g.axes[1].input || column < 0 || column >= g.axes[2].input) continue;
      const auto* x = reinterpret_cast<const float*>(
          operands.x +
          ((pixel.image * g.axes[1].input + row) * g.axes[2].input + column) * g.x_pitch);
      const std::byte* filter = operands.filter + InPanels(at, 9 * tap_step) + tap * tap_step;
      for (int64_t c = 0; c < g.channels; ++c)
        sum = PlusTimes(sum, x[c], C::Load(filter + c * kLineBytes));
    }
    return sum;
  }

  static HWY_FLATTEN void Output(const Geometry& g, Clamp clamp, const Operands& operands,
                                 TileCorner corner, int64_t first, int64_t columns, Points from) {
    const Operands own = operands;  // The stores may alias anything else.
    const int64_t width = g.axes[2].output;
    const int64_t rows_left = g.axes[1].output - corner.row;
    const int64_t columns_left = width - corner.column;
    const int64_t origin = (corner.image * g.axes[1].output + corner.row) * width + corner.column;
    const int64_t y_pitch = g.y_pitch;
    const int64_t residual_pitch = g.residual_pitch;
    const Vector ceiling = C::Splat(clamp.ceiling);
    int64_t at = first * g.element;
    for (int64_t count = columns; count > 0; count -= C::kLanes) {
      const Vector bias = C::Load(own.bias + at, count);
      const auto point = [&](int64_t n) HWY_ATTR { return C::Load(from.data + n * from.step); };
      const auto store = [&](int64_t i, int64_t j, Vector v) HWY_ATTR {
        if (i >= rows_left || j >= columns_left) return;
        const int64_t pixel = origin + i * width + j;
        v += bias;
        if (own.residual != nullptr)
          v += C::Load(own.residual + pixel * residual_pitch + at, count);
        C::Store(clamp.is_on ? C::Clamped(v, ceiling) : v, own.y + pixel * y_pitch + at, count);
      };
      std::array<Vector, 4> squares = {C::Splat(0), C::Splat(0), C::Splat(0), C::Splat(0)};
#pragma GCC unroll 36
      for (int64_t n = 0; n < kSide * kSide; ++n)
        squares[n % 4] = hn::MulAdd(point(n), point(n), squares[n % 4]);
      const Vector total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
      if (HWY_LIKELY(hn::AllTrue(hn::DFromV<Vector>(), hn::Lt(total, C::Splat(HUGE_VALF))))) {
        Transform(
            F::Output, [&](int64_t i, int64_t j) HWY_ATTR { return point(i * kSide + j); }, store);
      } else {
        for (int64_t i = 0; i < std::min<int64_t>(F::kOutputs, rows_left); ++i) {
          for (int64_t j = 0; j < std::min<int64_t>(F::kOutputs, columns_left); ++j)
            store(i, j, DirectSum(g, own, {corner.image, corner.row + i, corner.column + j}, at));
        }
      }
      at += C::kBytes;
      from.data += C::kBytes;
    }
  }

  static constexpr WinogradTransforms kTransforms = {Input, Filter, Output, OutputGradient,
                                                     FilterGradient};
};

}  // namespace

WinogradTransforms TargetWinogradTransforms(int64_t m) {
  return m == Two::kOutputs ? Tiles<Two>::kTransforms : Tiles<Four>::kTransforms;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

WinogradTransforms FindWinogradTransforms(int64_t m) {
  return DOPPIO_DISPATCH(TargetWinogradTransforms)(m);
}

}  // namespace doppio::cpu
#endif
