// dW is the transpose of dY times the matrix of X's windows. Both are packed for a chunk of pixels
// at a time, and the windows one strip at a time, so that they never leave the cache.

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kChunkPixels = 256;

// Neighbouring columns of one panel that are neighbours in X too.
struct Run {
  // From the window's first tap: in planes, in lines, and in bytes along a line.
  std::array<int64_t, 3> position;
  int64_t from;  // The same, as one offset.
  int64_t to;
  int64_t bytes;
};

// Where a window starts, counted as a Run is.
struct Origin {
  std::array<int64_t, 3> position;
  int64_t from;
  bool is_inside;  // All of it, and a cache line more lies within X.
};

class DirectSum {
 public:
  DirectSum(const Geometry& g, int64_t groups)
      : g_(g),
        rows_(g.output_channels / groups),
        pixel_bytes_(g.channels / groups * g.element),
        row_bytes_(g.taps() * pixel_bytes_),
        product_(g.dtype, std::min(kChunkPixels, g.output_pixels()), rows_, row_bytes_),
        sizes_{g.axes[0].input, g.axes[1].input, g.axes[2].input * g.x_pitch},
        strips_(DivideUp(row_bytes_, kStripBytes)) {
    for (int64_t at = 0; at < row_bytes_;) at += AddRun(at);
  }

  int64_t strips() const { return std::ssize(strips_); }  // Of a group.
  int64_t scratch_bytes() const {
    return DivideUp(kStripBytes + rows_ * g_.element, kLineBytes) * product_.panel_bytes();
  }

  void operator()(const FilterTask& task) const {
    std::byte* const windows = task.scratch;
    std::byte* const gradients = windows + InPanels(kStripBytes, product_.panel_bytes());
    std::array<Origin, kChunkPixels> buffer;
    const int64_t chunks = DivideUp(task.terms.size(), kChunkPixels);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range pixels = task.terms.Piece(chunk, chunks);
      const std::span origins = std::span(buffer).first(pixels.size());
      ListOrigins(pixels.begin, origins);
      for (int64_t s = task.strips.begin; s < task.strips.end; ++s) {
        const int64_t group = s / strips();
        const int64_t at = s % strips() * kStripBytes;
        if (s == task.strips.begin || at == 0) PackGradients(task.dy, pixels, group, gradients);
        PackWindows(task.x + group * pixel_bytes_, origins, strips_[s % strips()], windows);
        product_.Multiply(gradients, windows, pixels.size(), rows_,
                          std::min(kStripBytes, row_bytes_ - at) / g_.element,
                          task.dw + group * rows_ * row_bytes_ + at, chunk > 0);
      }
    }
  }

 private:
  int64_t Offset(const std::array<int64_t, 3>& position) const {
    return (position[0] * sizes_[1] + position[1]) * sizes_[2] + position[2];
  }

  // Adds the run that starts at this byte of dW's row, and returns its length.
  int64_t AddRun(int64_t at) {
    const auto& [depth, height, width] = g_.axes;
    const int64_t tap = at / pixel_bytes_;
    const std::array position = {
        tap / width.kernel / height.kernel * depth.dilation,
        tap / width.kernel % height.kernel * height.dilation,
        tap % width.kernel * width.dilation * g_.x_pitch + at % pixel_bytes_};
    const bool taps_touch = width.dilation * g_.x_pitch == pixel_bytes_;
    const int64_t dense = taps_touch ? width.kernel * pixel_bytes_ : pixel_bytes_;
    const int64_t bytes = std::min(dense - at % dense, kLineBytes - at % kLineBytes);
    strips_[at / kStripBytes].push_back(
        {position, Offset(position), InPanels(at % kStripBytes, product_.panel_bytes()), bytes});
    return bytes;
  }

  void ListOrigins(int64_t pixel, std::span<Origin> origins) const {
    std::array<int64_t, 3> output{};
    for (size_t d = 3; d-- > 0; pixel /= g_.axes[d].output) output[d] = pixel % g_.axes[d].output;
    const int64_t image_bytes = sizes_[0] * sizes_[1] * sizes_[2];
    const int64_t reach = strips_.back().back().from + g_.x_pitch + kLineBytes;
    int64_t image = pixel;
    for (Origin& origin : origins) {
      origin.is_inside = true;
      for (size_t d = 0; d < 3; ++d) {
        const WindowAxis& axis = g_.axes[d];
        const int64_t first = origin.position[d] = output[d] * axis.stride - axis.pad_before;
        origin.is_inside &= first >= 0 && first + (axis.kernel - 1) * axis.dilation < axis.input;
      }
      origin.position[2] *= g_.x_pitch;
      origin.from = image * image_bytes + Offset(origin.position);
      origin.is_inside &= origin.from + reach <= g_.images * image_bytes;
      bool carries = true;
      for (size_t d = 3; carries && d-- > 0;) {
        carries = ++output[d] == g_.axes[d].output;
        if (carries) output[d] = 0;
      }
      if (carries) ++image;
    }
  }

  // Whole cache lines are copied. What follows a run is overwritten later, or never read.
  void PackWindows(const std::byte* x, std::span<const Origin> origins, std::span<const Run> runs,
                   std::byte* to) const {
    for (const Origin& origin : origins) {
      if (origin.is_inside) {
        const std::byte* const window = x + origin.from;
        for (const Run& run : runs) std::memcpy(to + run.to, window + run.from, kLineBytes);
      } else {
        for (const Run& run : runs) PackAtEdge(x, origin, run, to + run.to);
      }
      to += kLineBytes;
    }
  }

  void PackAtEdge(const std::byte* x, const Origin& origin, const Run& run, std::byte* to) const {
    std::memset(to, 0, kLineBytes);
    for (size_t d = 0; d < 2; ++d) {
      const int64_t position = origin.position[d] + run.position[d];
      if (position < 0 || position >= sizes_[d]) return;
    }
    const int64_t first = origin.position[2] + run.position[2];
    const int64_t begin = std::max<int64_t>(-first, 0);
    const int64_t end = std::min(run.bytes, sizes_[2] - first);
    if (begin < end) CopyUpToALine(x + (origin.from + run.from + begin), end - begin, to + begin);
  }

  void PackGradients(const std::byte* dy, Range pixels, int64_t group, std::byte* to) const {
    const int64_t bytes = rows_ * g_.element;
    const int64_t end = g_.output_pixels() * g_.y_pitch;
    const int64_t panel_bytes = product_.panel_bytes();
    for (int64_t p = pixels.begin; p < pixels.end; ++p, to += kLineBytes) {
      const int64_t first = p * g_.y_pitch + group * bytes;
      for (int64_t at = 0; at < bytes; at += kLineBytes)
        CopyUpToALine(dy + first + at, end - first - at, to + at / kLineBytes * panel_bytes);
    }
  }

  static void CopyUpToALine(const std::byte* from, int64_t bytes, std::byte* to) {
    if (bytes >= kLineBytes) {
      std::memcpy(to, from, kLineBytes);
    } else {
      std::memcpy(to, from, bytes);
    }
  }

  Geometry g_;
  int64_t rows_;         // Of dW, in a group.
  int64_t pixel_bytes_;  // Of X, in a group.
  int64_t row_bytes_;
  PanelProduct product_;
  std::array<int64_t, 3> sizes_;  // Of an image, counted as a Run is.
  std::vector<std::vector<Run>> strips_;
};

}  // namespace

FilterSum DirectFilterSum(const Geometry& geometry, int64_t groups) {
  constexpr int64_t kPackCost = 6;
  const DirectSum sum(geometry, groups);
  const int64_t rows = geometry.output_channels / groups;
  const int64_t columns = DivideUp(geometry.taps() * geometry.channels / groups, sum.strips());
  const auto pixels = static_cast<double>(geometry.output_pixels());
  return {.terms = geometry.output_pixels(),
          .strips = groups * sum.strips(),
          .strip_cost = pixels * static_cast<double>((rows + kPackCost) * columns),
          .fixed_cost = pixels * static_cast<double>(kPackCost * rows),
          .scratch_bytes = sum.scratch_bytes(),
          .run = sum};
}

}  // namespace doppio::cpu
