#include "doppio/operators/nn/cpu/window_gradients.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/window_gradients.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/nn/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Calls `function.operator()<vectors>(offset, lanes)` until the channels are covered.
template <class T, class Function>
HWY_INLINE void ForChannels(int64_t channels, const Function& function) {
  constexpr int64_t kLanes = Channels<T>::kLanes;
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
    function.template operator()<4>(c * sizeof(T), kLanes);
  for (; c < channels; c += kLanes) function.template operator()<1>(c * sizeof(T), channels - c);
}

// Each pixel sums what its windows give it, so no two threads write the same one.
template <class T, WindowFold kFold>
class Spreader {
  using C = Channels<T>;
  using Vector = typename C::Vector;

 public:
  static HWY_FLATTEN void Run(const Spread& spread, const KernelCall& call, int64_t begin,
                              int64_t end) {
    Spreader own(spread, call);
    const auto& [depth, height, width] = own.g_.axes;
    for (int64_t line = begin; line < end; ++line) {
      own.image_ = line / height.input / depth.input;
      own.covers_[0] = spread.axes[0].covers[line / height.input % depth.input];
      own.covers_[1] = spread.axes[1].covers[line % height.input];
      for (int64_t w = 0; w < width.input; ++w) {
        own.covers_[2] = spread.axes[2].covers[w];
        const int64_t pixel = (line * width.input + w) * own.g_.x_pitch;
        ForChannels<T>(own.g_.channels, [&]<int kVectors>(int64_t offset, int64_t count) HWY_ATTR {
          own.Gather<kVectors>(pixel, offset, count);
        });
      }
    }
  }

 private:
  HWY_INLINE Spreader(const Spread& spread, const KernelCall& call)
      : g_(spread.geometry),
        axes_(spread.axes),
        inputs_{call.input<std::byte>(0), call.input<std::byte>(1), call.input<std::byte>(2)},
        output_(call.output<std::byte>(0)) {}

  template <int kVectors>
  HWY_INLINE void Gather(int64_t pixel, int64_t offset, int64_t count) const {
    std::array<Vector, kVectors> sums;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = kFold == WindowFold::kFilter ? C::Load(inputs_[2] + offset + v * C::kBytes, count)
                                             : C::Splat(0);
    }
    for (int64_t d = 0; d < covers_[0].count; ++d) {
      const Meeting plane = Meet(0, d, {image_, 0, 1});
      for (int64_t h = 0; h < covers_[1].count; ++h) {
        const Meeting line = Meet(1, h, plane);
        for (int64_t w = 0; w < covers_[2].count; ++w) {
          const Meeting meeting = Meet(2, w, line);
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v)
            sums[v] = Take(sums[v], pixel, meeting, offset + v * C::kBytes, count);
        }
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      C::Store(sums[v], output_ + pixel + offset + v * C::kBytes, count);
  }

  // A window over the pixel, as far as the axes so far tell.
  struct Meeting {
    int64_t window;
    int64_t tap;
    int64_t divisor;
  };

  HWY_INLINE Meeting Meet(size_t d, int64_t index, const Meeting& outer) const {
    const int64_t window = covers_[d].window + index * axes_[d].window_step;
    return {outer.window * g_.axes[d].output + window,
            outer.tap * g_.axes[d].kernel + covers_[d].tap - index * axes_[d].tap_step,
            outer.divisor * axes_[d].divisors[window]};
  }

  HWY_INLINE Vector Take(Vector sum, int64_t pixel, const Meeting& meeting, int64_t at,
                         int64_t count) const {
    const int64_t window = meeting.window * g_.y_pitch + at;
    if constexpr (kFold == WindowFold::kFilter) {
      const Vector weight = C::Load(inputs_[1] + meeting.tap * g_.channels * sizeof(T) + at, count);
      return hn::MulAdd(C::Load(inputs_[0] + window, count), weight, sum);
    }
    const Vector dy = C::Load(inputs_[2] + window, count);
    if constexpr (kFold == WindowFold::kMaximum) {
      const Vector x = C::Load(inputs_[0] + pixel + at, count);
      return sum + hn::IfThenElseZero(hn::Eq(x, C::Load(inputs_[1] + window, count)), dy);
    }
    return hn::MulAdd(dy, C::Splat(1 / static_cast<T>(meeting.divisor)), sum);
  }

  const Geometry g_;  // A copy, which the stores cannot alias.
  const std::array<Spread::Along, 3>& axes_;
  const std::array<const std::byte*, 3> inputs_;
  std::byte* const output_;
  int64_t image_ = 0;
  std::array<Spread::Cover, 3> covers_{};
};

template <class T>
constexpr std::array kSpreaders = {
    &Spreader<T, WindowFold::kMaximum>::Run, &Spreader<T, WindowFold::kMean>::Run,
    &Spreader<T, WindowFold::kMean>::Run, &Spreader<T, WindowFold::kFilter>::Run};

// For some lines of windows: dY over the number of their inputs that equal the maximum.
template <class T>
HWY_FLATTEN void ShareTies(const Geometry& g, const KernelCall& call, int64_t begin, int64_t end) {
  using C = Channels<T>;
  const auto& [depth, height, width] = g.axes;
  const auto* const images = call.input<std::byte>(0);
  const auto* const maxima = call.input<std::byte>(1);
  const auto* const dy = call.input<std::byte>(2);
  auto* const shares = static_cast<std::byte*>(call.scratch);
  for (int64_t window = begin * width.output; window < end * width.output; ++window) {
    const int64_t plane = window / width.output / height.output;
    const Taps planes = TapsAt(depth, plane % depth.output);
    const Taps lines = TapsAt(height, window / width.output % height.output);
    const Taps pixels = TapsAt(width, window % width.output);
    for (int64_t c = 0; c < g.channels; c += C::kLanes) {
      const int64_t count = g.channels - c;
      const int64_t at = window * g.y_pitch + c * g.element;
      const auto maximum = C::Load(maxima + at, count);
      auto ties = C::Splat(0);
      for (int64_t d = 0; d < planes.count; ++d) {
        const int64_t x_plane =
            plane / depth.output * depth.input + planes.position + d * depth.dilation;
        for (int64_t h = 0; h < lines.count; ++h) {
          const int64_t x_line = x_plane * height.input + lines.position + h * height.dilation;
          const std::byte* x =
              images + (x_line * width.input + pixels.position) * g.x_pitch + c * g.element;
          for (int64_t w = 0; w < pixels.count; ++w, x += width.dilation * g.x_pitch)
            ties += hn::IfThenElseZero(hn::Eq(C::Load(x, count), maximum), C::Splat(1));
        }
      }
      C::Store(C::Load(dy + at, count) / hn::Max(ties, C::Splat(1)), shares + at, count);
    }
  }
}

// Adds the products of a line of X and a line of dY to the sums of that line's taps.
template <class T>
HWY_FLATTEN void AddLineProducts(const Geometry& g, const std::byte* x, const std::byte* dy,
                                 std::byte* sums) {
  using C = Channels<T>;
  const WindowAxis width = g.axes[2];
  const int64_t pitch = g.x_pitch;
  for (int64_t tap = 0; tap < width.kernel; ++tap, sums += pitch) {
    const int64_t start = tap * width.dilation - width.pad_before;
    const int64_t begin = start < 0 ? DivideUp(-start, width.stride) : 0;
    const int64_t end = std::min(width.output, DivideUp(width.input - start, width.stride));
    ForChannels<T>(g.channels, [&]<int kVectors>(int64_t offset, int64_t count) HWY_ATTR {
      std::array<typename C::Vector, kVectors> own;
      own.fill(C::Splat(0));
      for (int64_t w = begin; w < end; ++w) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          const int64_t at = offset + v * C::kBytes;
          own[v] = hn::MulAdd(C::Load(x + (start + w * width.stride) * pitch + at, count),
                              C::Load(dy + w * pitch + at, count), own[v]);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        std::byte* const sum = sums + offset + v * C::kBytes;
        C::Store(C::Load(sum, count) + own[v], sum, count);
      }
    });
  }
}

}  // namespace

auto* TargetSpreader(DType dtype, WindowFold fold) {
  return (dtype == DType::kFloat32 ? kSpreaders<float>
                                   : kSpreaders<double>)[static_cast<int>(fold)];
}

auto* TargetShareTies(DType dtype) {
  return dtype == DType::kFloat32 ? ShareTies<float> : ShareTies<double>;
}

auto* TargetLineProducts(DType dtype) {
  return dtype == DType::kFloat32 ? AddLineProducts<float> : AddLineProducts<double>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {
namespace {

Spread::Along ListCovers(const WindowAxis& axis, bool counts_padding) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  Spread::Along along = {.window_step = axis.dilation / common,
                         .tap_step = axis.stride / common,
                         .covers = std::vector<Spread::Cover>(axis.input)};
  for (int64_t window = 0; window < axis.output; ++window) {
    const Taps taps = TapsAt(axis, window);
    along.divisors.push_back(counts_padding ? axis.kernel : taps.count);
    for (int64_t t = 0; t < taps.count; ++t) {
      Spread::Cover& cover = along.covers[taps.position + t * axis.dilation];
      if (cover.count++ == 0) cover = {window, taps.first + t, 1};
    }
  }
  return along;
}

Geometry ForwardGeometry(const KernelSetup& setup, WindowFold fold) {
  if (fold != WindowFold::kFilter) return {setup.output(0), setup.input(2), Window::Of(setup)};
  const Geometry own(setup);
  Geometry forward(setup.output(0), setup.input(0), Window::Of(setup));
  forward.x_pitch = own.y_pitch;
  forward.y_pitch = own.x_pitch;
  return forward;
}

}  // namespace

Kernel PrepareSpread(KernelSetup& setup, WindowFold fold) {
  Spread spread = {ForwardGeometry(setup, fold)};
  const Geometry& g = spread.geometry;
  for (size_t d = 0; d < 3; ++d)
    spread.axes[d] = ListCovers(g.axes[d], fold == WindowFold::kMeanWithPadding);
  const int64_t lines = g.images * g.axes[0].input * g.axes[1].input;
  const int threads = ThreadsFor(
      static_cast<double>(g.output_pixels() * g.channels) * static_cast<double>(g.taps()), setup);
  Kernel kernel = [=,
                   run = DOPPIO_DISPATCH(TargetSpreader)(g.dtype, fold)](const KernelCall& call) {
    Share(threads, lines, [&](int, int64_t begin, int64_t end) { run(spread, call, begin, end); });
  };
  if (fold != WindowFold::kMaximum || !setup.arg<bool>("share_ties")) return kernel;
  setup.ReserveScratch(setup.input(2).bytes());
  return [=, share = DOPPIO_DISPATCH(TargetShareTies)(g.dtype)](KernelCall call) {
    Share(threads, g.images * g.axes[0].output * g.axes[1].output,
          [&](int, int64_t begin, int64_t end) { share(g, call, begin, end); });
    const std::array inputs = {call.inputs[0], call.inputs[1], call.scratch};
    call.inputs = inputs.data();
    kernel(call);
  };
}

FilterSum DepthwiseFilterSum(const Geometry& geometry) {
  const int64_t bytes = geometry.taps() * geometry.x_pitch;
  const auto add = DOPPIO_DISPATCH(TargetLineProducts)(geometry.dtype);
  const auto run = [g = geometry, bytes, add](const FilterTask& task) {
    const auto& [depth, height, width] = g.axes;
    std::memset(task.scratch, 0, bytes);
    for (int64_t line = task.terms.begin; line < task.terms.end; ++line) {
      const int64_t plane = line / height.output;
      const Taps planes = TapsAt(depth, plane % depth.output);
      const Taps lines = TapsAt(height, line % height.output);
      for (int64_t i = 0; i < planes.count * lines.count; ++i) {
        const int64_t d = i / lines.count;
        const int64_t h = i % lines.count;
        const int64_t x_plane =
            plane / depth.output * depth.input + planes.position + d * depth.dilation;
        const int64_t x_line = x_plane * height.input + lines.position + h * height.dilation;
        const int64_t tap_line = (planes.first + d) * height.kernel + lines.first + h;
        add(g, task.x + x_line * width.input * g.x_pitch, task.dy + line * width.output * g.y_pitch,
            task.scratch + tap_line * width.kernel * g.x_pitch);
      }
    }
    for (int64_t i = 0; i < g.taps() * g.channels; ++i) {
      std::memcpy(task.dw + (i % g.channels * g.taps() + i / g.channels) * g.element,
                  task.scratch + i * g.element, g.element);
    }
  };
  constexpr double kLoadCost = 3;
  return {.terms = geometry.output_pixels() / geometry.axes[2].output,
          .strip_cost = kLoadCost * static_cast<double>(geometry.output_pixels()) *
                        static_cast<double>(geometry.taps() * geometry.channels),
          .scratch_bytes = bytes,
          .run = run};
}

}  // namespace doppio::cpu
#endif
