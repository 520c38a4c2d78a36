// GridSample gathers a row of channels for each tap of each point, and sums them with their
// weights.

#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

struct Tap {
  Expr place;
  Expr weight;
};

class Sampler {
 public:
  explicit Sampler(const OpContext& op)
      : mode_(op.arg<std::string>("mode")),
        padding_(op.arg<std::string>("padding")),
        aligns_(op.arg<bool>("align_corners")) {
    Require(mode_ == "linear" || mode_ == "nearest" || mode_ == "cubic",
            "`mode` must be linear, nearest or cubic");
    Require(padding_ == "zeros" || padding_ == "border" || padding_ == "reflection",
            "`padding` must be zeros, border or reflection");
  }

  // Along one dimension, for a coordinate that runs from -1 to 1.
  std::vector<Tap> Taps(const Expr& coordinate, int64_t size) const {
    Expr x = aligns_ ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (mode_ != "cubic") x = Padded(x, size);
    std::vector<Tap> taps = Neighbours(x);
    for (auto& [place, weight] : taps) {
      if (mode_ == "cubic") place = Padded(place, size);
      const Expr is_inside = (place >= 0) & (place < size);
      weight = Where(is_inside, weight, 0);
      place = Cast(Where(is_inside, place, 0), DType::kInt64);
    }
    return taps;
  }

 private:
  Expr Padded(const Expr& x, int64_t size) const {
    if (padding_ == "zeros") return x;
    const double low = aligns_ ? 0 : -0.5;
    const int64_t span = aligns_ ? size - 1 : size;
    if (padding_ == "border" || span == 0) return Clamp(x, 0, size - 1);
    const Expr phase = (x - low) - Floor((x - low) / (2 * span)) * (2 * span);
    return Clamp(Min(phase, 2 * span - phase) + low, 0, size - 1);
  }

  std::vector<Tap> Neighbours(const Expr& x) const {
    if (mode_ == "nearest") return {{Round(x), Cast(1, x.dtype())}};
    const Expr below = Floor(x);
    const Expr t = x - below;
    if (mode_ == "linear") return {{below, 1 - t}, {below + 1, t}};
    constexpr double kSlope = -0.75;
    const auto near = [](const Expr& d) { return ((kSlope + 2) * d - (kSlope + 3)) * d * d + 1; };
    const auto far = [](const Expr& d) { return kSlope * (((d - 5) * d + 8) * d - 4); };
    return {{below - 1, far(1 + t)},
            {below, near(t)},
            {below + 1, near(1 - t)},
            {below + 2, far(2 - t)}};
  }

  std::string mode_;
  std::string padding_;
  bool aligns_;
};

// For each tap, the row of [N, spatial..., C] that it reads, and then its weight.
Parts RowsAndWeights(Composer& op, const Part& x, const Part& grid) {
  const Sampler sampler(op);
  const int rank = x.rank() - 2;
  Parts coordinates;
  for (int d = rank; d-- > 0;) coordinates.push_back(op.Slice(grid, rank + 1, d, 1));
  return op.ComputeAll(coordinates, [&](const Exprs& in) {
    const DType real = Widened(grid.dtype());
    std::vector<Tap> taps = {{PlaceAlong(in[0].shape(), 0), Cast(1, real)}};
    for (int d = 0; d < rank; ++d) {
      const std::vector<Tap> along = sampler.Taps(Widen(in[d]), x.shape()[d + 1]);
      for (const Tap& outer : std::exchange(taps, {})) {
        for (const Tap& inner : along)
          taps.push_back(
              {outer.place * x.shape()[d + 1] + inner.place, outer.weight * inner.weight});
      }
    }
    Exprs results;
    for (const Tap& tap : taps)
      results.insert(results.end(), {tap.place, Cast(tap.weight, Widened(x.dtype()))});
    return results;
  });
}

Parts GridSample(Composer& op) {
  const Part x = ToChannelsLast(op, op.input_part(0));
  const Part grid = op.input_part(1);
  const int rank = x.rank() - 2;
  Require(rank >= 1 && rank <= 3 && grid.rank() == x.rank() && grid.shape()[0] == x.shape()[0] &&
              grid.shape().back() == rank,
          "X must be [N, C, spatial...] and the grid [N, points..., coordinates], in one to three "
          "dimensions");
  const Part pixels = op.Reshape(x, {SizeBefore(x.shape(), rank + 1), x.shape().back()});
  Shape shape = grid.shape();
  shape.back() = x.shape().back();
  Parts operands = RowsAndWeights(op, x, grid);
  for (size_t i = 0; i < operands.size(); i += 2)
    operands[i] = op.Reshape(op.Add("Gather", {pixels, operands[i]}), shape);
  return {ToChannelsFirst(op, op.Compute(operands, [&](const Exprs& in) {
    Expr sum = Cast(0, in[1].dtype());
    for (size_t i = 0; i < in.size(); i += 2)
      sum = sum + Where(in[i + 1] == 0, 0, Widen(in[i]) * in[i + 1]);
    return Cast(sum, x.dtype());
  }))};
}

}  // namespace

DOPPIO_OPERATORS(grid_sample, registry) {
  registry.Add(Schema("GridSample")
                   .Doc("Interpolates X at the points of a grid.")
                   .Validate(RequireChannelsFirst)
                   .Input("X", kFloatTypes, "[N, C, spatial...]")
                   .Input("grid", kFloatTypes,
                          "[N, points..., coordinates]. They run from -1 to 1, and the last "
                          "dimension's is first.")
                   .Output("Y", "[N, C, points...]")
                   .Arg("mode", "linear", "Or `nearest`, or `cubic`.")
                   .Arg("padding", "zeros", "What lies outside X; or `border`, or `reflection`.")
                   .Arg("align_corners", false,
                        "-1 and 1 are the centers of the outer pixels, not their edges.")
                   .Composite(GridSample)
                   .Gradient(Differentiate));
}

}  // namespace doppio
