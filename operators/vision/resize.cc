// Resize works along one dimension at a time: a Gather of each result's taps, and their weighted
// sum.

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

enum Input : uint8_t { kX, kScales, kSizes, kRegion };

constexpr float kLongestSide = 0x1p24F;

// A scale. Both are whole, so that a sample's place takes one division, and a tie is exact.
struct Ratio {
  double over = 1;
  double under = 1;

  double value() const { return over / under; }
};

// The simplest fraction that rounds to the scale: whoever writes 0.6 means 3/5.
Ratio RatioOf(float scale) {
  constexpr int kLargestDivisor = 4096;
  for (int under = 1; under <= kLargestDivisor; ++under) {
    const Ratio ratio = {std::round(double{scale} * under), static_cast<double>(under)};
    if (static_cast<float>(ratio.value()) == scale) return ratio;
  }
  return {scale, 1};
}

// One dimension.
struct Side {
  int64_t from = 0;
  int64_t to = 0;
  Ratio scale{};
  double region_begin = 0;
  double region_end = 1;
};

Floats FloatList(const OpContext& op, Input input, const char* name) {
  if (input >= op.num_inputs() || op.input(input).size() == 0) return op.arg<Floats>(name);
  const std::vector<double> values = RealValues(op, input);
  return {values.begin(), values.end()};
}

void KeepAspect(const std::string& aspect, std::vector<Side>& sides) {
  if (aspect == "stretch" || sides.empty()) return;
  Require(aspect == "not_larger" || aspect == "not_smaller",
          "`aspect` must be stretch, not_larger or not_smaller");
  const auto [least, most] =
      std::ranges::minmax(sides, {}, [](const Side& side) { return side.scale.value(); });
  for (Side& side : sides) {
    side.scale = aspect == "not_larger" ? least.scale : most.scale;
    side.to = std::lround(static_cast<double>(side.from) * side.scale.over / side.scale.under);
  }
}

std::vector<Side> ParseSides(const OpContext& op, const Ints& axes) {
  const Floats scales = FloatList(op, kScales, "scales");
  const Ints sizes = ListInputOrArg(op, kSizes, "sizes");
  Require(scales.empty() != sizes.empty() && scales.size() + sizes.size() == axes.size(),
          "give either `scales` or `sizes`, with a value for each of ", axes.size(), " dimensions");
  const bool crops = op.arg<std::string>("coordinates") == "tf_crop_and_resize";
  const Floats region = crops ? FloatList(op, kRegion, "region") : Floats{};
  Require(region.empty() || region.size() == 2 * axes.size(),
          "`region` needs two values for each dimension");
  std::vector<Side> sides(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Side& side = sides[i];
    side.from = op.input(kX).shape[axes[i]];
    const auto from = static_cast<float>(side.from);
    const float to = sizes.empty() ? scales[i] * from : static_cast<float>(sizes[i]);
    Require(0 <= to && to <= kLongestSide && (from > 0 || to == 0), "a side of ", from,
            " cannot become ", to, "; the limit is 2^24");
    side.to = static_cast<int64_t>(to);
    side.scale = sizes.empty() ? RatioOf(scales[i])
                               : Ratio{to, std::max<double>(static_cast<double>(side.from), 1)};
    if (!region.empty())
      std::tie(side.region_begin, side.region_end) =
          std::pair{RatioOf(region[i]).value(), RatioOf(region[axes.size() + i]).value()};
  }
  if (!sizes.empty()) KeepAspect(op.arg<std::string>("aspect"), sides);
  return sides;
}

// Where in the input a place of the result lies.
double SourceOf(const std::string& coordinates, const Side& side, double x) {
  const auto from = static_cast<double>(side.from);
  const auto to = static_cast<double>(side.to);
  const auto [over, under] = side.scale;
  const double centered = ((2 * x + 1) * under - over) / (2 * over);
  if (coordinates == "half_pixel") return centered;
  if (coordinates == "asymmetric") return x * under / over;
  if (coordinates == "pytorch_half_pixel") return to > 1 ? centered : 0;
  if (coordinates == "align_corners") return to > 1 ? x * (from - 1) / (to - 1) : 0;
  if (coordinates == "tf_half_pixel_for_nn") return (2 * x + 1) * under / (2 * over);
  if (coordinates == "half_pixel_symmetric")
    return ((2 * x + 1 - to) * under + (from - 1) * over) / (2 * over);
  Require(coordinates == "tf_crop_and_resize", "`coordinates` is not one that is known");
  const double begin = side.region_begin * (from - 1);
  const double span = side.region_end * (from - 1) - begin;
  return begin + (to > 1 ? x * span / (to - 1) : span / 2);
}

double Nearest(const std::string& rounding, double x, double scale) {
  if (rounding == "round_prefer_floor") return std::ceil(x - 0.5);
  if (rounding == "round_prefer_ceil") return std::floor(x + 0.5);
  if (rounding == "floor_if_enlarging") return scale >= 1 ? std::floor(x) : std::ceil(x);
  Require(rounding == "floor" || rounding == "ceil", "`rounding` is not one that is known");
  return rounding == "floor" ? std::floor(x) : std::ceil(x);
}

double CubicWeight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

// Matrices with a row for each tap, and a column for each place of the result.
struct Taps {
  int64_t count = 1;
  Ints sources{};
  std::vector<double> weights{};
  std::vector<bool> is_outside{};  // One row.
};

Taps TapsOf(const OpContext& op, const Side& side) {
  const std::string& mode = op.arg<std::string>("mode");
  Require(mode == "nearest" || mode == "linear" || mode == "cubic",
          "`mode` must be nearest, linear or cubic");
  const std::string& coordinates = op.arg<std::string>("coordinates");
  const bool crops = coordinates == "tf_crop_and_resize";
  const bool is_cubic = mode == "cubic";
  const bool excludes = op.arg<bool>("exclude_outside");
  const double a = op.arg<float>("cubic_coeff_a");
  const double shrink = op.arg<bool>("antialias") ? std::min(side.scale.value(), 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / shrink));
  Taps taps = {mode == "nearest" ? 1 : 2 * reach};
  taps.sources.resize(taps.count * side.to);
  taps.weights.resize(taps.count * side.to, 1);
  for (int64_t i = 0; i < side.to; ++i) {
    double x = SourceOf(coordinates, side, static_cast<double>(i));
    const bool is_inside = 0 <= x && static_cast<float>(x) <= static_cast<float>(side.from - 1);
    taps.is_outside.push_back(crops && !is_inside);
    if (taps.is_outside.back()) x = 0;
    const auto first =
        static_cast<int64_t>(taps.count == 1
                                 ? Nearest(op.arg<std::string>("rounding"), x, side.scale.value())
                                 : std::floor(x)) -
        (taps.count - 1) / 2;
    double total = 0;
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const int64_t source = taps.sources[tap * side.to + i] =
          std::clamp<int64_t>(first + tap, 0, side.from - 1);
      const double distance = std::abs(static_cast<double>(first + tap) - x) * shrink;
      double& weight = taps.weights[tap * side.to + i];
      if (taps.count > 1)
        weight = is_cubic ? CubicWeight(distance, a) : std::max(1 - distance, 0.0);
      if (taps.count > 1 && excludes && source != first + tap) weight = 0;
      total += weight;
    }
    for (int64_t tap = 0; tap < taps.count; ++tap) taps.weights[tap * side.to + i] /= total;
  }
  return taps;
}

// Whether each element only becomes a run of copies of itself.
bool Repeats(const Taps& taps, const Side& side) {
  if (side.to % side.from != 0) return false;
  for (int64_t i = 0; i < std::ssize(taps.sources); ++i) {
    if (taps.weights[i] != 0 && taps.sources[i] != i % side.to / (side.to / side.from))
      return false;
  }
  return true;
}

Part Resample(Composer& op, const Part& x, int axis, const Side& side, const Taps& taps) {
  Shape shape = x.shape();
  shape[axis] = side.to;
  if (Repeats(taps, side) && (side.to == side.from || axis < x.rank() - 1)) {
    Shape apart = x.shape();
    apart.insert(apart.begin() + axis + 1, 1);
    const Part once = op.Reshape(x, apart);
    apart[axis + 1] = side.to / side.from;
    return side.to == side.from ? x : op.Reshape(op.Expand(once, apart), shape);
  }
  Require(std::in_range<int32_t>(side.from), "a side of ", side.from, " is too long");
  const Part sources =
      ConstantPart(op, Tensor::From({taps.count, side.to}, taps.sources).Cast(DType::kInt32));
  const Part picked = op.Add("Gather", {x, sources}, {{"axis", axis}});
  if (taps.count == 1) return op.Reshape(picked, shape);
  Require(kFloatTypes.contains(x.dtype()), "only floats can be interpolated; Cast X first");
  Shape along = {taps.count, side.to};
  along.resize(picked.rank() - axis, 1);
  const Part weights = ConstantPart(op, Tensor::From(along, taps.weights).Cast(x.dtype()));
  Parts operands;
  for (int64_t tap = 0; tap < taps.count; ++tap)
    operands.insert(operands.end(), {op.Slice(picked, axis, tap, 1), op.Slice(weights, 0, tap, 1)});
  return op.Compute(operands, [&](const Exprs& in) {
    Expr sum = in[0] * in[1];
    for (size_t i = 2; i < in.size(); i += 2) sum = sum + in[i] * in[i + 1];
    return Reshape(sum, shape);
  });
}

Part Extrapolate(Composer& op, const Part& y, int axis, const Taps& taps) {
  if (std::ranges::count(taps.is_outside, true) == 0) return y;
  Shape along = {y.shape()[axis]};
  along.resize(y.rank() - axis, 1);
  return op.Compute({y}, [&](const Exprs& in) {
    const Expr value = Cast(Cast(op.arg<float>("extrapolation_value"), DType::kFloat32), y.dtype());
    return Where(Constant(Tensor::From(along, taps.is_outside)), value, in[0]);
  });
}

Parts ResizeByBits(Composer& op) {
  const Part x = op.input_part(kX);
  const Ints axes = DistinctAxes(op.arg<Ints>("axes"), x.rank());
  std::vector<Side> sides;
  for (const int64_t size : x.shape()) sides.push_back({size, size});
  const std::vector<Side> given = ParseSides(op, axes);
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = (sides[axes[i]] = given[i]).to;
  if (NumElements(shape) == 0) return {Zeros(op, {x.dtype(), shape})};

  // The dimensions stay as they lie in memory, and the innermost, whose slices are shortest, is
  // first.
  Ints order = DistinctAxes({}, x.rank());
  if (!x.is_contiguous())
    std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return x.strides[d]; });
  Part y = op.Transpose(x, order);
  if (op.arg<std::string>("mode") != "nearest") y = CastPart(op, y, Widened(x.dtype()));
  Ints back(x.rank());
  for (int d = x.rank(); d-- > 0;) {
    back[order[d]] = d;
    const Side& side = sides[order[d]];
    if (side.scale.value() == 1 && side.region_begin == 0 && side.region_end == 1) continue;
    const Taps taps = TapsOf(op, side);
    y = Extrapolate(op, Resample(op, y, d, side, taps), d, taps);
  }
  return {op.Transpose(CastPart(op, y, x.dtype()), back)};
}

Schema Resizing(std::string type) {
  return Schema(std::move(type))
      .Doc("Interpolates X along any of its dimensions, as ONNX's Resize does.")
      .Input("X", kPlainTypes)
      .OptionalInput("scales", kNumberTypes,
                     "float32. Unless it is empty, in place of the argument.")
      .OptionalInput("sizes", kNumberTypes, "Integers; likewise.")
      .OptionalInput("region", kNumberTypes, "float32; likewise.")
      .Output("Y")
      .Arg("axes", Ints{}, "The dimensions that the lists speak of; all of them if empty.")
      .Arg("scales", Floats{}, "A side becomes floor(side * scale).")
      .OptionalArg("sizes", {ArgumentKind::kInts}, "The new sides, in place of `scales`.")
      .Arg("aspect", "stretch", "Or one scale for all `sizes`: `not_larger` or `not_smaller`.")
      .Arg("mode", "nearest", "Or `linear`, or `cubic`.")
      .Arg("coordinates", "half_pixel",
           "Or `half_pixel_symmetric`, `pytorch_half_pixel`, `align_corners`, `asymmetric`, "
           "`tf_half_pixel_for_nn` or `tf_crop_and_resize`.")
      .Arg("rounding", "round_prefer_floor",
           "For `nearest`. Or `round_prefer_ceil`, `floor`, `ceil` or `floor_if_enlarging`.")
      .Arg("antialias", false, "Where a side shrinks, the filter widens.")
      .Arg("cubic_coeff_a", -0.75F, "The slope of the cubic filter at distance 1.")
      .Arg("exclude_outside", false, "Taps outside X count for nothing; else they repeat its edge.")
      .Arg("region", Floats{}, "For `tf_crop_and_resize`: the starts, then the ends, as fractions.")
      .Arg("extrapolation_value", 0.0F, "What that mode finds outside X.");
}

Parts Resize(Composer& op) {
  Parts inputs;
  for (int i = 0; i < op.num_inputs(); ++i) {
    const Part part = op.input_part(i);
    const bool is_real = i == kScales || i == kRegion;
    Require(!is_real || kFloatTypes.contains(part.dtype()), "input ", i, " must be float32");
    inputs.push_back(is_real ? BitsOf(op, part) : part);
  }
  Arguments arguments;
  for (const char* name :
       {"axes", "scales", "sizes", "aspect", "mode", "coordinates", "rounding", "antialias",
        "cubic_coeff_a", "exclude_outside", "region", "extrapolation_value"}) {
    if (op.has_arg(name)) arguments[name] = op.argument(name);
  }
  return {op.Add("_Resize", inputs, arguments)};
}

}  // namespace

DOPPIO_OPERATORS(resize, registry) {
  registry.Add(Resizing("Resize").Composite(Resize).Gradient(Differentiate));
  registry.Add(Resizing("_Resize").Composite(ResizeByBits).Gradient(Differentiate));
}

}  // namespace doppio
