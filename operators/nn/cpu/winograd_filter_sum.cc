// Winograd's method, transposed. Tiles of X are transformed as in the forward layer, and those of
// dY by the transpose of the output's transform. At each point their products are summed over a
// chunk of tiles, and the transpose of the filter's transform takes those sums to dW.

#include <algorithm>

#include "doppio/core/integers.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"
#include "doppio/operators/nn/cpu/winograd_transforms.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kChunkTiles = 128;
constexpr int64_t kBlockRows = 48;  // Whole panels, and whole tiles of registers.
constexpr int64_t kStripColumns = kStripBytes / sizeof(float);

class WinogradSum {
 public:
  WinogradSum(const Geometry& g, int64_t m)
      : g_(g),
        m_(m),
        points_((m + 2) * (m + 2)),
        transforms_(FindWinogradTransforms(m)),
        product_(g.dtype, std::min(kChunkTiles, CountTiles(g, m)), kBlockRows, kStripBytes),
        input_step_(Staggered(InPanels(kStripBytes, product_.panel_bytes()))),
        gradient_step_(Staggered(DivideUp(g.y_pitch, kLineBytes) * product_.panel_bytes())) {}

  int64_t points() const { return points_; }
  int64_t scratch_bytes() const { return points_ * (input_step_ + gradient_step_ + sum_step_); }

  void operator()(const FilterTask& task) const {
    const int64_t chunks = DivideUp(task.terms.size(), kChunkTiles);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range tiles = task.terms.Piece(chunk, chunks);
      for (int64_t t = 0; t < tiles.size(); ++t) {
        transforms_.output_gradient(
            g_, task.dy, CornerOf(g_, m_, tiles.begin + t),
            {gradients(task) + t * kLineBytes, gradient_step_, product_.panel_bytes()});
      }
      for (int64_t s = task.strips.begin; s < task.strips.end; ++s)
        SumStrip(task, tiles, s, chunk > 0);
    }
  }

 private:
  static std::byte* inputs(const FilterTask& task) { return task.scratch; }
  std::byte* gradients(const FilterTask& task) const {
    return inputs(task) + points_ * input_step_;
  }
  std::byte* sums(const FilterTask& task) const {
    return gradients(task) + points_ * gradient_step_;
  }

  void SumStrip(const FilterTask& task, Range tiles, int64_t index, bool continues) const {
    Geometry strip = g_;
    strip.channels = std::min(kStripColumns, g_.channels - index * kStripColumns);
    for (int64_t t = 0; t < tiles.size(); ++t) {
      transforms_.input(strip, task.x + index * kStripBytes, CornerOf(g_, m_, tiles.begin + t),
                        {inputs(task) + t * kLineBytes, input_step_, product_.panel_bytes()});
    }
    for (int64_t first = 0; first < g_.output_channels; first += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, g_.output_channels - first);
      const std::byte* block =
          gradients(task) + InPanels(first * g_.element, product_.panel_bytes());
      for (int64_t point = 0; point < points_; ++point) {
        product_.Multiply(block + point * gradient_step_, inputs(task) + point * input_step_,
                          tiles.size(), rows, strip.channels, sums(task) + point * sum_step_,
                          false);
      }
      for (int64_t r = 0; r < rows; ++r) {
        transforms_.filter_gradient(
            {sums(task) + r * kStripBytes, sum_step_}, strip.channels,
            task.dw + (first + r) * g_.taps() * g_.x_pitch + index * kStripBytes, g_.x_pitch,
            continues);
      }
    }
  }

  Geometry g_;
  int64_t m_;
  int64_t points_;
  WinogradTransforms transforms_;
  PanelProduct product_;
  // From one point to the next in the scratch memory.
  int64_t input_step_;
  int64_t gradient_step_;
  int64_t sum_step_ = Staggered(kBlockRows * kStripBytes);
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
          .scratch_bytes = sum.scratch_bytes(),
          .run = sum};
}

}  // namespace doppio::cpu
