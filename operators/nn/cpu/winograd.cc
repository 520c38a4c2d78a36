#include "doppio/operators/nn/cpu/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/finisher.h"
#include "doppio/operators/nn/cpu/strips.h"
#include "doppio/operators/nn/cpu/winograd_transforms.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kPanelColumns = kLineBytes / sizeof(float);
// The channels of the filter that are transformed at once, and the most tiles that share them.
constexpr int64_t kChunkChannels = 64;
constexpr int64_t kBlockTiles = 54;

// The work is cut into blocks of tiles, and each block into parts of the output channels.
struct Cut {
  int64_t m = 0;
  int64_t blocks = 1;
  int64_t parts = 1;
  int64_t part_columns = 0;

  int64_t points() const { return (m + 2) * (m + 2); }
};

// The time of the busiest thread, counted in multiply-adds of the direct method. Blocks each
// transform the filter, and parts each transform the input.
double Cost(const Geometry& g, const Cut& cut, int64_t strip_columns, int threads) {
  constexpr double kProduct = 1.1;
  constexpr double kNarrowProduct = 1.25;  // Of a part that is less than a strip wide.
  constexpr double kFilter = 12;
  constexpr double kInput = 6;
  constexpr double kOutput = 5;
  const auto tiles = static_cast<double>(DivideUp(CountTiles(g, cut.m), cut.blocks));
  const auto depth = static_cast<double>(g.channels);
  const auto columns = static_cast<double>(cut.part_columns);
  const double product =
      cut.parts > 1 && cut.part_columns < strip_columns ? kNarrowProduct : kProduct;
  const double point =
      (tiles * product + kFilter) * depth * columns +
      tiles * (kInput * std::max<double>(depth, kPanelColumns) + kOutput * columns);
  return point * static_cast<double>(cut.points() * DivideUp(cut.blocks * cut.parts, threads));
}

// The best cut for one of these tile sizes. Its `m` is 0 if it costs no less than `least`.
Cut Choose(const Geometry& g, const Ints& tile_sizes, int64_t strip_columns, int threads,
           double least = INFINITY) {
  const int64_t columns = RoundUp(g.output_channels, kPanelColumns);
  const int64_t unit = RoundUp(strip_columns / 2, kPanelColumns);
  const int64_t units = DivideUp(columns, unit);
  Cut best;
  for (const int64_t m : tile_sizes) {
    const int64_t tiles = CountTiles(g, m);
    const int64_t fewest = DivideUp(tiles, kBlockTiles);
    for (int64_t blocks = fewest; blocks < std::min(fewest + threads, tiles + 1); ++blocks) {
      for (int64_t parts = 1; parts <= std::min<int64_t>(units, threads); ++parts) {
        const int64_t width = std::min(DivideUp(units, parts) * unit, columns);
        const Cut cut = {m, blocks, DivideUp(columns, width), width};
        if (const double cost = Cost(g, cut, strip_columns, threads); cost < least) {
          least = cost;
          best = cut;
        }
      }
    }
  }
  return best;
}

// The size of the tiles, or 0 if the direct method is best. It changes the rounding, so it may
// depend on neither the batch nor the threads.
int64_t TileSize(Geometry g, int64_t strip_columns) {
  g.images = 1;
  const int64_t direct =
      g.output_pixels() * kTaps * g.channels * RoundUp(g.output_channels, kPanelColumns);
  return Choose(g, {2, 4}, strip_columns, 1, static_cast<double>(direct)).m;
}

class Winograd {
 public:
  Winograd(const Geometry& g, Clamp clamp, const Cut& cut, StripKernel kernel)
      : g_(g),
        clamp_(clamp),
        cut_(cut),
        kernel_(kernel),
        transforms_(FindWinogradTransforms(cut.m)),
        tiles_(CountTiles(g, cut.m)),
        strip_columns_(std::min(RoundUp(kernel.columns, kPanelColumns), cut.part_columns)),
        chunk_depth_(DivideUp(g.channels, std::max<int64_t>(g.channels / kChunkChannels, 1))) {
    const int64_t input_pitch = Staggered(g.channels * g.element);
    const int64_t sum_pitch = strip_columns_ * g.element;
    for (int64_t t = 0; t < DivideUp(tiles_, cut.blocks); ++t)
      rows_.push_back({t * input_pitch, t * sum_pitch});
    input_step_ = Staggered(std::ssize(rows_) * input_pitch);
    sum_step_ = Staggered(std::ssize(rows_) * sum_pitch);
    filter_step_ = Staggered(chunk_depth_ * sum_pitch);
  }

  int64_t items() const { return cut_.blocks * cut_.parts; }
  // For each thread.
  int64_t scratch_bytes() const { return cut_.points() * (input_step_ + sum_step_ + filter_step_); }

  void Run(const Operands& operands, int64_t item) const {
    const int64_t block = item / cut_.parts;
    const int64_t first = tiles_ * block / cut_.blocks;
    const std::span rows = std::span(rows_).first(tiles_ * (block + 1) / cut_.blocks - first);
    for (int64_t t = 0; t < std::ssize(rows); ++t)
      transforms_.input(g_, operands.x, CornerOf(g_, cut_.m, first + t),
                        {inputs(operands) + rows[t].a, input_step_});

    const int64_t begin = item % cut_.parts * cut_.part_columns;
    const int64_t end = std::min(begin + cut_.part_columns, g_.output_channels);
    for (int64_t column = begin; column < end; column += strip_columns_) {
      const int64_t columns = std::min(strip_columns_, end - column);
      for (int64_t channel = 0; channel < g_.channels; channel += chunk_depth_)
        MultiplyChunk(operands, rows, column, DivideUp(columns, kPanelColumns), channel);
      for (int64_t t = 0; t < std::ssize(rows); ++t) {
        transforms_.output(g_, clamp_, operands, CornerOf(g_, cut_.m, first + t), column, columns,
                           {sums(operands) + rows[t].y, sum_step_});
      }
    }
  }

  // Calls `finish(pixels, channels)` for what an item has written.
  template <class Finish>
  void ForEachRun(int64_t item, const Finish& finish) const {
    const int64_t block = item / cut_.parts;
    const int64_t column = item % cut_.parts * cut_.part_columns;
    const Range channels = {column, std::min(column + cut_.part_columns, g_.output_channels)};
    const int64_t height = g_.axes[1].output;
    const int64_t width = g_.axes[2].output;
    for (int64_t tile = tiles_ * block / cut_.blocks, end = tiles_ * (block + 1) / cut_.blocks;
         tile < end;) {
      const TileCorner corner = CornerOf(g_, cut_.m, tile);
      const int64_t pixels = std::min((end - tile) * cut_.m, width - corner.column);
      const int64_t lines = std::min(cut_.m, height - corner.row);
      const int64_t together = pixels == width ? lines : 1;
      for (int64_t line = 0; line < lines; line += together) {
        const int64_t first = (corner.image * height + corner.row + line) * width + corner.column;
        finish(Range{first, first + together * pixels}, channels);
      }
      tile += DivideUp(pixels, cut_.m);
    }
  }

 private:
  static std::byte* inputs(const Operands& operands) { return operands.scratch; }
  std::byte* sums(const Operands& operands) const {
    return inputs(operands) + cut_.points() * input_step_;
  }
  std::byte* filters(const Operands& operands) const {
    return sums(operands) + cut_.points() * sum_step_;
  }

  // Adds a chunk of the channels to the sums of some panels, at every point.
  void MultiplyChunk(const Operands& operands, std::span<const Row> rows, int64_t column,
                     int64_t panels, int64_t channel) const {
    const Span span = {0, 0, std::min(chunk_depth_, g_.channels - channel)};
    const int64_t tap_step = g_.channels * kLineBytes;
    const int64_t panel_bytes = span.depth * kLineBytes;
    const std::byte* strip = operands.filter + column / kPanelColumns * kTaps * tap_step;
    for (int64_t p = 0; p < panels; ++p) {
      transforms_.filter(strip + p * kTaps * tap_step + channel * kLineBytes, tap_step, span.depth,
                         {filters(operands) + p * panel_bytes, filter_step_});
    }

    // The next chunk is a run for each tap of each panel, and each point fetches some of them.
    const int64_t runs = panels * kTaps;
    const int64_t runs_each = DivideUp(runs, cut_.points());
    const bool is_last = channel + span.depth == g_.channels;
    const std::byte* next =
        strip + (is_last ? runs * tap_step : (channel + span.depth) * kLineBytes);
    const bool has_next = !is_last || column + strip_columns_ < g_.output_channels;
    for (int64_t point = 0; point < cut_.points(); ++point) {
      for (int64_t c = 0; c < panels * kPanelColumns; c += kernel_.columns) {
        kernel_.multiply(
            {.rows = rows,
             .spans = {&span, 1},
             .columns = std::min(kernel_.columns, panels * kPanelColumns - c),
             .a = inputs(operands) + point * input_step_ + channel * g_.element,
             .a_step = g_.element,
             .b = filters(operands) + point * filter_step_ + c * g_.element,
             .panel_bytes = panel_bytes,
             .y = sums(operands) + point * sum_step_ + c * g_.element,
             .continues = channel > 0,
             .ahead = next + point * runs_each * tap_step,
             .ahead_step = tap_step,
             .ahead_count = has_next ? std::min(runs_each, runs - point * runs_each) : 0});
      }
    }
  }

  Geometry g_;
  Clamp clamp_;
  Cut cut_;
  StripKernel kernel_;
  WinogradTransforms transforms_;
  int64_t tiles_;
  int64_t strip_columns_;  // Whole panels, of which the kernel may take a part at a time.
  int64_t chunk_depth_;
  std::vector<Row> rows_;
  // From one point to the next in the scratch memory.
  int64_t input_step_ = 0;
  int64_t sum_step_ = 0;
  int64_t filter_step_ = 0;
};

}  // namespace

bool FitsWinograd(const Geometry& g) {
  const auto is_plain = [](const WindowAxis& a) {
    return a.kernel == 3 && a.stride == 1 && a.dilation == 1;
  };
  const WindowAxis& depth = g.axes[0];
  return g.dtype == DType::kFloat32 && depth.input == 1 && depth.output == 1 && depth.kernel == 1 &&
         depth.pad_before == 0 && is_plain(g.axes[1]) && is_plain(g.axes[2]);
}

Kernel PrepareWinograd(KernelSetup& setup, const Geometry& geometry, Clamp clamp) {
  if (!FitsWinograd(geometry)) return nullptr;
  const StripKernel kernel = FindStripKernel(geometry.dtype);
  const int threads = ThreadsFor(
      static_cast<double>(geometry.output_pixels()) * static_cast<double>(setup.input(1).size()),
      setup);
  const int64_t m = TileSize(geometry, kernel.columns);
  if (m == 0) return nullptr;
  const Cut cut = Choose(geometry, {m}, kernel.columns, threads);
  const Winograd winograd(geometry, clamp, cut, kernel);
  const Finisher finish(setup, threads,
                        BusyThreads(threads, winograd.items()) * winograd.scratch_bytes());
  return [=, inputs = LayerInputs(setup)](const KernelCall& call) {
    Balance(threads, winograd.items(), [&](int thread, Queues::Taker& items) {
      Operands operands = Operands::Of(call, inputs);
      operands.scratch += thread * winograd.scratch_bytes();
      while (const std::optional<int64_t> item = items.Next()) {
        winograd.Run(operands, *item);
        if (finish)
          winograd.ForEachRun(
              *item, [&](Range pixels, Range channels) { finish(call, thread, pixels, channels); });
      }
    });
  };
}

}  // namespace doppio::cpu
