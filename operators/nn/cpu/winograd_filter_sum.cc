// Winograd's method, transposed. Tiles of X are transformed as in the forward layer, and those of
// dY by the transpose of the output's transform. At each point their products are summed over a
// chunk of tiles, and the transpose of the filter's transform takes those sums to dW.

#include <algorithm>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"
#include "doppio/operators/nn/cpu/winograd_transforms.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kChunkTiles = 128;
constexpr int64_t kStripColumns = kStripBytes / sizeof(float);

class WinogradSum {
 public:
  WinogradSum(const Geometry& g, int64_t m)
      : g_(g),
        m_(m),
        points_((m + 2) * (m + 2)),
        transforms_(FindWinogradTransforms(m)),
        product_(g.dtype, std::min(kChunkTiles, CountTiles(g, m)), kStripColumns, kStripBytes),
        step_(Staggered(InPanels(kStripBytes, product_.panel_bytes()))) {}

  int64_t points() const { return points_; }
  // A task holds the sums, a block of dY's channels, and each of its strips of X's.
  int64_t sum_bytes() const { return points_ * sum_step_; }
  int64_t strip_bytes() const { return points_ * step_; }

  void operator()(const FilterTask& task) const {
    const int64_t chunks = DivideUp(task.terms.size(), kChunkTiles);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range tiles = task.terms.Piece(chunk, chunks);
      for (int64_t s = task.strips.begin; s < task.strips.end; ++s)
        Transform(transforms_.input, task.x, s, tiles, inputs(task, s));
      for (int64_t block = 0; block * kStripColumns < g_.output_channels; ++block) {
        Transform(transforms_.output_gradient, task.dy, block, tiles, gradients(task));
        for (int64_t s = task.strips.begin; s < task.strips.end; ++s)
          Sum(task, tiles.size(), block, s, chunk > 0);
      }
    }
  }

 private:
  std::byte* gradients(const FilterTask& task) const { return task.scratch + sum_bytes(); }
  std::byte* inputs(const FilterTask& task, int64_t strip) const {
    return gradients(task) + (1 + strip - task.strips.begin) * strip_bytes();
  }
  static int64_t Width(int64_t channels, int64_t strip) {
    return std::min(kStripColumns, channels - strip * kStripColumns);
  }

  // One strip of the channels of X or of dY.
  void Transform(decltype(WinogradTransforms::input) transform, const std::byte* images,
                 int64_t strip, Range tiles, std::byte* to) const {
    Geometry narrow = g_;
    narrow.channels = Width(g_.channels, strip);
    narrow.output_channels = Width(g_.output_channels, strip);
    for (int64_t t = tiles.begin; t < tiles.end; ++t, to += kLineBytes) {
      transform(narrow, images + strip * kStripBytes, CornerOf(g_, m_, t),
                {to, step_, product_.panel_bytes()});
    }
  }

  void Sum(const FilterTask& task, int64_t tiles, int64_t block, int64_t strip,
           bool continues) const {
    const int64_t rows = Width(g_.output_channels, block);
    const int64_t columns = Width(g_.channels, strip);
    for (int64_t point = 0; point < points_; ++point) {
      product_.Multiply(gradients(task) + point * step_, inputs(task, strip) + point * step_, tiles,
                        rows, columns, task.scratch + point * sum_step_, false);
    }
    for (int64_t r = 0; r < rows; ++r) {
      transforms_.filter_gradient(
          {task.scratch + r * kStripBytes, sum_step_}, columns,
          task.dw + (block * kStripColumns + r) * g_.taps() * g_.x_pitch + strip * kStripBytes,
          g_.x_pitch, continues);
    }
  }

  Geometry g_;
  int64_t m_;
  int64_t points_;
  WinogradTransforms transforms_;
  PanelProduct product_;
  // From one point to the next in the scratch memory.
  int64_t step_;
  int64_t sum_step_ = Staggered(kStripColumns * kStripBytes);
};

}  // namespace

FilterSum WinogradFilterSum(const Geometry& geometry, int64_t m) {
  constexpr double kProduct = 1.1;
  constexpr double kTransform = 10;
  constexpr double kFilter = 4.5;
  const WinogradSum sum(geometry, m);
  const int64_t terms = CountTiles(geometry, m);
  const int64_t strips = DivideUp(geometry.channels, kStripColumns);
  const auto tiles = static_cast<double>(terms);
  const auto chunks = static_cast<double>(DivideUp(terms, kChunkTiles));
  const auto rows = static_cast<double>(geometry.output_channels);
  const int64_t columns =
      DivideUp(RoundUp(geometry.x_pitch, kLineBytes) / geometry.element, strips);
  const double column_cost = (tiles * kProduct + chunks * kFilter) * rows + tiles * kTransform;
  return {.terms = terms,
          .strips = strips,
          .strip_cost = column_cost * static_cast<double>(sum.points() * columns),
          .fixed_cost = tiles * kTransform * rows * static_cast<double>(sum.points()),
          .scratch_bytes = sum.sum_bytes() + sum.strip_bytes(),
          .strip_bytes = sum.strip_bytes(),
          .run = sum};
}

}  // namespace doppio::cpu
