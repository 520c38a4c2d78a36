#include "doppio/operators/nn/cpu/scatter.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/strips.h"
#include "doppio/operators/nn/cpu/windows.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kScatteredPixels = 48;

// The window slides over the output.
std::array<WindowAxis, 3> Exchanged(std::array<WindowAxis, 3> axes) {
  for (WindowAxis& axis : axes) std::swap(axis.input, axis.output);
  return axes;
}

// An item is a band of an image's lines in the output, which no other thread writes.
class ScatteredConv {
 public:
  ScatteredConv(const Geometry& g, int threads)
      : g_(g),
        axes_(Exchanged(g.axes)),
        kernel_(FindStripKernel(g.dtype)),
        pixel_bytes_(g.output_channels * g.element),
        window_bytes_(Staggered(g.taps() * pixel_bytes_)),
        bands_(std::min(DivideUp(threads, g.images), axes_[1].input)) {
    for (int64_t p = 0; p < kScatteredPixels; ++p)
      rows_.push_back({p * g.x_pitch, p * window_bytes_});
  }

  int64_t items() const { return g_.images * bands_; }
  // For each thread.
  int64_t scratch_bytes() const { return kScatteredPixels * window_bytes_; }

  void Run(Operands operands, int64_t item) const {
    const auto& [depth, height, width] = axes_;
    operands.x += item / bands_ * depth.output * height.output * width.output * g_.x_pitch;
    operands.y += item / bands_ * depth.input * height.input * width.input * g_.y_pitch;
    const Range band = Range{0, height.input}.Piece(item % bands_, bands_);
    FillWithBias(operands, band);

    const int64_t reach = band.begin + height.pad_before - (height.kernel - 1) * height.dilation;
    const Range lines = {
        DivideUp(std::max<int64_t>(reach, 0), height.stride),
        std::min(DivideUp(band.end + height.pad_before, height.stride), height.output)};
    const int64_t chunks = DivideUp(lines.size() * width.output, kScatteredPixels);
    for (int64_t plane = 0; plane < depth.output; ++plane) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        const Range pixels =
            Range{lines.begin * width.output, lines.end * width.output}.Piece(chunk, chunks);
        Multiply(operands, plane * height.output * width.output + pixels.begin, pixels.size());
        for (int64_t p = pixels.begin; p < pixels.end; ++p) {
          AddWindow(operands.scratch + (p - pixels.begin) * window_bytes_,
                    {TapsAt(depth, plane), TapsAt(height, p / width.output),
                     TapsAt(width, p % width.output)},
                    band, operands.y);
        }
      }
    }
  }

 private:
  void FillWithBias(const Operands& operands, Range band) const {
    const auto& [depth, height, width] = axes_;
    for (int64_t plane = 0; plane < depth.input; ++plane) {
      std::byte* const y =
          operands.y + (plane * height.input + band.begin) * width.input * g_.y_pitch;
      const int64_t pixels = band.size() * width.input;
      std::memcpy(y, operands.bias, pixel_bytes_);
      // Dense pixels are doubled, since one may be a single element.
      for (int64_t done = 1, more = 1; done < pixels; done += more) {
        if (g_.y_pitch == pixel_bytes_) more = std::min(done, pixels - done);
        std::memcpy(y + done * g_.y_pitch, y, more * pixel_bytes_);
      }
    }
  }

  void Multiply(const Operands& operands, int64_t first, int64_t pixels) const {
    const Span span = {0, 0, g_.channels};
    const int64_t columns = g_.taps() * g_.output_channels;
    for (int64_t c = 0; c < columns; c += kernel_.columns) {
      kernel_.multiply({.rows = std::span(rows_).first(pixels),
                        .spans = {&span, 1},
                        .columns = std::min(kernel_.columns, columns - c),
                        .a = operands.x + first * g_.x_pitch,
                        .a_step = g_.element,
                        .b = operands.filter + InPanels(c * g_.element, span.depth * kLineBytes),
                        .panel_bytes = span.depth * kLineBytes,
                        .y = operands.scratch + c * g_.element});
    }
  }

  void AddWindow(const std::byte* window, const std::array<Taps, 3>& taps, Range band,
                 std::byte* y) const {
    const auto& [depth, height, width] = axes_;
    const int64_t tap_step = width.dilation * g_.y_pitch;
    const int64_t run = tap_step == pixel_bytes_ ? taps[2].count : 1;
    for (int64_t d = 0; d < taps[0].count; ++d) {
      for (int64_t h = 0; h < taps[1].count; ++h) {
        const int64_t line = taps[1].position + h * height.dilation;
        if (line < band.begin || line >= band.end) continue;
        const int64_t plane = taps[0].position + d * depth.dilation;
        const int64_t pixel = (plane * height.input + line) * width.input + taps[2].position;
        const int64_t tap_line = (taps[0].first + d) * height.kernel + taps[1].first + h;
        for (int64_t w = 0; w < taps[2].count; w += run) {
          kernel_.add(window + (tap_line * width.kernel + taps[2].first + w) * pixel_bytes_,
                      run * g_.output_channels, y + pixel * g_.y_pitch + w * tap_step);
        }
      }
    }
  }

  Geometry g_;
  std::array<WindowAxis, 3> axes_;
  StripKernel kernel_;
  int64_t pixel_bytes_;
  int64_t window_bytes_;
  int64_t bands_;
  std::vector<Row> rows_;
};

}  // namespace

Kernel PrepareScatter(KernelSetup& setup, const Geometry& geometry) {
  const int64_t pixels = setup.input(0).size() / geometry.channels;
  const int threads =
      ThreadsFor(static_cast<double>(pixels) * static_cast<double>(setup.input(1).size()), setup);
  const ScatteredConv scatter(geometry, threads);
  setup.ReserveScratch(BusyThreads(threads, scatter.items()) * scatter.scratch_bytes());
  return [=](const KernelCall& call) {
    Share(threads, scatter.items(), [&](int thread, int64_t begin, int64_t end) {
      Operands operands = Operands::Of(call, 3);
      operands.scratch += thread * scatter.scratch_bytes();
      for (int64_t item = begin; item < end; ++item) scatter.Run(operands, item);
    });
  };
}

}  // namespace doppio::cpu
