#include "doppio/operators/nn/cpu/windows.h"

#include <algorithm>
#include <array>
#include <limits>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/nn/cpu/finisher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/windows.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"
#include "doppio/operators/nn/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Computes the output a line at a time, with several windows and vectors of channels side by side.
template <class T, WindowFold kFold>
class Slider {
  using C = Channels<T>;
  using Vector = typename C::Vector;
  static constexpr int kWindows = 4;

 public:
  static void Run(const Geometry& g, Clamp clamp, const Operands& operands, int64_t begin,
                  int64_t end) {
    Slider slider(g, clamp, operands);
    for (int64_t line = begin; line < end; ++line) slider.RunLine(line);
  }

 private:
  HWY_INLINE Slider(const Geometry& g, Clamp clamp, const Operands& operands)
      : g_(g), clamp_(clamp), operands_(operands) {}

  HWY_INLINE void RunLine(int64_t line) {
    const auto& [depth, height, width] = g_.axes;
    const int64_t plane = line / height.output;
    taps_[0] = TapsAt(depth, plane % depth.output);
    taps_[1] = TapsAt(height, line % height.output);
    first_plane_ = plane / depth.output * depth.input + taps_[0].position;
    for (int64_t w = 0; w < width.output;) {
      taps_[2] = TapsAt(width, w);
      const bool are_whole = taps_[2].count == width.kernel && w + kWindows <= width.output &&
                             TapsAt(width, w + kWindows - 1).count == width.kernel;
      if (are_whole) {
        FoldChannels<kWindows, 2>(line * width.output + w);
      } else {
        FoldChannels<1, 4>(line * width.output + w);
      }
      w += are_whole ? kWindows : 1;
    }
  }

  template <int kPixels, int kVectors>
  HWY_INLINE void FoldChannels(int64_t pixel) const {
    int64_t c = 0;
    for (; c + kVectors * C::kLanes <= g_.channels; c += kVectors * C::kLanes)
      Fold<kPixels, kVectors>(pixel, c * sizeof(T), C::kLanes);
    for (; c < g_.channels; c += C::kLanes) Fold<kPixels, 1>(pixel, c * sizeof(T), g_.channels - c);
  }

  template <int kPixels, int kVectors>
  HWY_INLINE void Fold(int64_t pixel, int64_t offset, int64_t count) const {
    const auto& [depth, height, width] = g_.axes;
    const int64_t tap_bytes = g_.channels * sizeof(T);
    const int64_t window_step = width.stride * g_.x_pitch;
    std::array<Vector, size_t{kPixels} * kVectors> folded;
#pragma GCC unroll 8
    for (Vector& one : folded)
      one = C::Splat(kFold == WindowFold::kMaximum ? -std::numeric_limits<T>::infinity() : 0);
    for (int64_t d = 0; d < taps_[0].count; ++d) {
      for (int64_t h = 0; h < taps_[1].count; ++h) {
        const int64_t line = (first_plane_ + d * depth.dilation) * height.input +
                             taps_[1].position + h * height.dilation;
        const int64_t tap_line = (taps_[0].first + d) * height.kernel + taps_[1].first + h;
        int64_t x = (line * width.input + taps_[2].position) * g_.x_pitch + offset;
        int64_t weight = (tap_line * width.kernel + taps_[2].first) * tap_bytes + offset;
        for (int64_t w = 0; w < taps_[2].count; ++w) {
#pragma GCC unroll 8
          for (int i = 0; i < kPixels * kVectors; ++i) {
            const int64_t at = i % kVectors * C::kBytes;
            folded[i] = Take(folded[i], x + i / kVectors * window_step + at, weight + at, count);
          }
          x += width.dilation * g_.x_pitch;
          weight += tap_bytes;
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels * kVectors; ++i) {
      const int64_t own = pixel + i / kVectors;
      const int64_t at = offset + i % kVectors * C::kBytes;
      C::Store(Finish(folded[i], own, at, count), operands_.y + own * g_.y_pitch + at, count);
    }
  }

  HWY_INLINE Vector Take(Vector folded, int64_t x, int64_t weight, int64_t count) const {
    const Vector value = C::Load(operands_.x + x, count);
    if constexpr (kFold == WindowFold::kMaximum) return Binary<Primitive::kMax>(folded, value);
    if constexpr (kFold == WindowFold::kFilter)
      return hn::MulAdd(value, C::Load(operands_.filter + weight, count), folded);
    return folded + value;
  }

  HWY_INLINE Vector Finish(Vector folded, int64_t pixel, int64_t at, int64_t count) const {
    if constexpr (kFold == WindowFold::kMean) {
      const int64_t inside = taps_[0].count * taps_[1].count * taps_[2].count;
      folded /= C::Splat(static_cast<T>(std::max<int64_t>(inside, 1)));
    } else if constexpr (kFold == WindowFold::kMeanWithPadding) {
      folded /= C::Splat(static_cast<T>(g_.taps()));
    } else if constexpr (kFold == WindowFold::kFilter) {
      folded += C::Load(operands_.bias + at, count);
      if (operands_.residual != nullptr)
        folded += C::Load(operands_.residual + pixel * g_.residual_pitch + at, count);
      if (clamp_.is_on) folded = C::Clamped(folded, C::Splat(clamp_.ceiling));
    }
    return folded;
  }

  // Copies, which the stores cannot alias.
  const Geometry g_;
  const Clamp clamp_;
  const Operands operands_;
  std::array<Taps, 3> taps_{};
  int64_t first_plane_ = 0;
};

template <class T>
constexpr std::array kSliders = {
    &Slider<T, WindowFold::kMaximum>::Run, &Slider<T, WindowFold::kMean>::Run,
    &Slider<T, WindowFold::kMeanWithPadding>::Run, &Slider<T, WindowFold::kFilter>::Run};

}  // namespace

auto* TargetSlider(DType dtype, WindowFold fold) {
  return (dtype == DType::kFloat32 ? kSliders<float> : kSliders<double>)[static_cast<int>(fold)];
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

Kernel PrepareWindows(KernelSetup& setup, const Geometry& geometry, WindowFold fold, Clamp clamp) {
  const auto slide = DOPPIO_DISPATCH(TargetSlider)(geometry.dtype, fold);
  const int threads = ThreadsFor(
      static_cast<double>(setup.output(0).size()) * static_cast<double>(geometry.taps()), setup);
  constexpr int64_t kFinishedAtOnce = 4096;
  const Finisher finish(setup, threads, 0);
  const int64_t width = geometry.axes[2].output;
  const int64_t lines = geometry.output_pixels() / width;
  const int64_t step = finish ? DivideUp(kFinishedAtOnce, width * geometry.channels) : lines;
  return [=, inputs = LayerInputs(setup)](const KernelCall& call) {
    const Operands operands = Operands::Of(call, inputs);
    Share(threads, lines, [&](int thread, int64_t begin, int64_t end) {
      for (; begin < end; begin += step) {
        slide(geometry, clamp, operands, begin, std::min(begin + step, end));
        finish(call, thread, {begin * width, std::min(begin + step, end) * width},
               {0, geometry.channels});
      }
    });
  };
}

}  // namespace doppio::cpu
#endif
