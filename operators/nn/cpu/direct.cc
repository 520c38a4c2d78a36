#include "doppio/operators/nn/cpu/direct.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/finisher.h"
#include "doppio/operators/nn/cpu/product.h"

namespace doppio::cpu {
namespace {

// The positions [begin, end) along an axis of the input, which may reach outside it.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};

// The input, with zeros around it if any window reaches outside.
class PaddedInput {
 public:
  PaddedInput(const Geometry& g, const std::array<Reach, 3>& reaches) : g_(g) {
    for (size_t d = 0; d < 3; ++d) {
      before_[d] = std::max<int64_t>(-reaches[d].begin, 0);
      sizes_[d] = before_[d] + std::max(reaches[d].end, g.axes[d].input);
      is_copy_ |= sizes_[d] > g.axes[d].input;
    }
    const int64_t pitch = is_copy_ ? g.channels * g.element : g.x_pitch;
    steps_ = ContiguousStrides({g.images, sizes_[0], sizes_[1], sizes_[2], pitch});
    if (is_copy_) bytes_ = NumElements({g.images, sizes_[0], sizes_[1], sizes_[2], pitch});
  }

  int64_t scratch_bytes() const { return bytes_; }
  int64_t image_step() const { return steps_[0]; }
  int64_t step(size_t d) const { return steps_[d + 1]; }
  int64_t Offset(size_t d, int64_t position) const { return (before_[d] + position) * step(d); }

  const std::byte* Make(const Operands& operands, int threads) const {
    if (!is_copy_) return operands.x;
    Share(threads, g_.images * sizes_[0] * sizes_[1], [&](int, int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line)
        CopyLine(operands.x, line, operands.scratch + line * step(1));
    });
    return operands.scratch;
  }

 private:
  void CopyLine(const std::byte* x, int64_t line, std::byte* to) const {
    const auto& [depth, height, width] = g_.axes;
    const int64_t h = line % sizes_[1] - before_[1];
    const int64_t d = line / sizes_[1] % sizes_[0] - before_[0];
    std::memset(to, 0, step(1));
    if (h < 0 || h >= height.input || d < 0 || d >= depth.input) return;
    const int64_t image = line / sizes_[1] / sizes_[0];
    x += ((image * depth.input + d) * height.input + h) * width.input * g_.x_pitch;
    const int64_t run = g_.x_pitch == step(2) ? width.input : 1;
    for (int64_t w = 0; w < width.input; w += run)
      std::memcpy(to + Offset(2, w), x + w * g_.x_pitch, run * step(2));
  }

  Geometry g_;
  std::array<int64_t, 3> before_{};
  std::array<int64_t, 3> sizes_{};
  bool is_copy_ = false;
  Strides steps_;
  int64_t bytes_ = 0;
};

// Some of the outputs along one axis, all of which sum the same taps.
struct Phase {
  struct Tap {
    int64_t index;
    int64_t position;  // In the input, for the first output.
  };

  int64_t first = 0;
  int64_t count = 0;
  int64_t output_stride = 1;
  int64_t input_stride = 1;
  std::vector<Tap> taps{};
};

std::vector<Phase> ForwardPhases(const WindowAxis& axis) {
  Phase phase = {.count = axis.output, .input_stride = axis.stride};
  for (int64_t t = 0; t < axis.kernel; ++t)
    phase.taps.push_back({t, t * axis.dilation - axis.pad_before});
  return {phase};
}

std::vector<Phase> TransposedPhases(const WindowAxis& axis) {
  std::vector<Phase> phases;
  for (int64_t first = 0; first < std::min(axis.stride, axis.output); ++first) {
    Phase phase = {first, DivideUp(axis.output - first, axis.stride), axis.stride};
    for (int64_t t = 0; t < axis.kernel; ++t) {
      const int64_t spread = first + axis.pad_before - t * axis.dilation;
      if (spread % axis.stride == 0) phase.taps.push_back({t, spread / axis.stride});
    }
    phases.push_back(std::move(phase));
  }
  return phases;
}

Reach ReachOf(const std::vector<Phase>& phases) {
  Reach reach;
  for (const Phase& phase : phases) {
    for (const Phase::Tap& tap : phase.taps) {
      reach.begin = std::min(reach.begin, tap.position);
      reach.end = std::max(reach.end, tap.position + (phase.count - 1) * phase.input_stride + 1);
    }
  }
  return reach;
}

// The product for one phase of each axis, and where its first output lies in Y.
std::pair<ProductShape, int64_t> ShapeOf(const Geometry& g, const PaddedInput& input,
                                         const std::array<const Phase*, 3>& phases,
                                         int64_t groups) {
  const int64_t channels = g.channels / groups;
  ProductShape shape = {.dtype = g.dtype,
                        .a_step = g.element,
                        .depth = g.taps() * channels,
                        .columns = g.output_channels / groups,
                        .groups = groups,
                        .group_step = channels * g.element};
  int64_t pixels = 1;
  int64_t first_pixel = 0;
  for (size_t d = 3; d-- > 0; pixels *= g.axes[d].output) {
    const Phase& phase = *phases[d];
    const int64_t step = pixels * phase.output_stride;
    shape.rows[d + 1] = {
        phase.count,
        {phase.input_stride * input.step(d), step * g.y_pitch, step * g.residual_pitch}};
    first_pixel += phase.first * pixels;
  }
  shape.rows[0] = {g.images, {input.image_step(), pixels * g.y_pitch, pixels * g.residual_pitch}};
  if (pixels == 1) std::swap(shape.rows[0], shape.rows[3]);  // The innermost is quickest to list.

  for (const Phase::Tap& d : phases[0]->taps) {
    for (const Phase::Tap& h : phases[1]->taps) {
      for (const Phase::Tap& w : phases[2]->taps) {
        const int64_t tap = (d.index * g.axes[1].kernel + h.index) * g.axes[2].kernel + w.index;
        shape.spans.push_back({input.Offset(0, d.position) + input.Offset(1, h.position) +
                                   input.Offset(2, w.position),
                               tap * channels * kLineBytes, channels});
      }
    }
  }
  return {std::move(shape), first_pixel * g.y_pitch};
}

Kernel Prepare(KernelSetup& setup, const Geometry& g, int64_t groups, Clamp clamp,
               std::vector<Phase> (*phases_of)(const WindowAxis&)) {
  const std::array phases = {phases_of(g.axes[0]), phases_of(g.axes[1]), phases_of(g.axes[2])};
  const PaddedInput input(g, {ReachOf(phases[0]), ReachOf(phases[1]), ReachOf(phases[2])});
  const int threads = ThreadsFor(
      static_cast<double>(g.output_pixels()) * static_cast<double>(setup.input(1).size()), setup);
  const Finisher finish(setup, threads, input.scratch_bytes());
  std::vector<std::pair<Product, int64_t>> products;
  for (const Phase& d : phases[0]) {
    for (const Phase& h : phases[1]) {
      for (const Phase& w : phases[2]) {
        auto [shape, y_offset] = ShapeOf(g, input, {&d, &h, &w}, groups);
        shape.clamp = clamp;
        products.emplace_back(Product(std::move(shape), threads), y_offset);
      }
    }
  }
  return [=, products = std::move(products), inputs = LayerInputs(setup)](const KernelCall& call) {
    Operands operands = Operands::Of(call, inputs);
    operands.x = input.Make(operands, threads);
    for (const auto& part : products) {
      operands.y = call.output<std::byte>(0) + part.second;
      Balance(threads, part.first.items(), [&](int thread, Queues::Taker& items) {
        part.first.RunAndFinish(items, operands, [&](Range pixels, Range channels) {
          finish(call, thread, pixels, channels);
        });
      });
    }
  };
}

}  // namespace

Kernel PrepareDirect(KernelSetup& setup, const Geometry& geometry, int64_t groups, Clamp clamp) {
  return Prepare(setup, geometry, groups, clamp, ForwardPhases);
}

Kernel PrepareTransposed(KernelSetup& setup, const Geometry& geometry, int64_t groups) {
  return Prepare(setup, geometry, groups, {}, TransposedPhases);
}

}  // namespace doppio::cpu
