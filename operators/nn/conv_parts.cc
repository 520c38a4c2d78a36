#include "doppio/operators/nn/conv_parts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

// A GPU's tensor cores read 16 bytes of channels at a time, and a picture has fewer.
int64_t PaddedChannels(const Composer& op, const Part& x, int64_t group) {
  const int64_t channels = x.shape().back();
  if (op.device().is_cpu() || group > 1 || channels < 3) return channels;
  return std::max<int64_t>(channels, 16 / SizeOf(x.dtype()));
}

// Appends channels of zeros in one loop, which also brings the others together.
Part PadChannels(Composer& op, const Part& part, int64_t channels) {
  if (channels == part.shape().back()) return part;
  Parts planes;
  for (int64_t c = 0; c < part.shape().back(); ++c)
    planes.push_back(op.Slice(part, part.rank() - 1, c, 1));
  return op.Compute(planes, [&](const Exprs& in) {
    Expr padded = Cast(0, part.dtype());
    for (size_t c = 0; c < in.size(); ++c) padded = Where(Position({channels}) == c, in[c], padded);
    return padded;
  });
}

// [C, kernels..., O / group] to [O, kernels..., C / group].
Part ExchangeChannels(Composer& op, const Part& filter, int64_t group) {
  Shape shape = filter.shape();
  shape[0] /= group;
  shape.insert(shape.begin(), group);
  Ints axes = AxisRange(0, std::ssize(shape));
  std::swap(axes[1], axes.back());
  const Part exchanged = op.Transpose(op.Reshape(filter, shape), axes);
  shape.assign(exchanged.shape().begin() + 1, exchanged.shape().end());
  shape[0] *= group;
  return op.Reshape(exchanged, shape);
}

Part FlipTaps(Composer& op, Part filter) {
  for (int d = 1; d + 1 < filter.rank(); ++d)
    filter = op.Slice(filter, d, filter.shape()[d] - 1, filter.shape()[d], -1);
  return filter;
}

// The window of the plain convolution that equals a transposed one, if there is such.
std::optional<Window> Reversed(Window window, const Ints& adjs) {
  for (int d = 0; d < window.rank(); ++d) {
    window.pads[d] = window.extent(d) - 1 - window.pad_before(d);
    window.pads[window.rank() + d] = window.extent(d) - 1 - window.pad_after(d) + adjs[d];
  }
  if (std::ranges::max(window.strides) > 1 || std::ranges::min(window.pads) < 0) return {};
  return window;
}

// On the CPU an output pixel gathers its sum, unless idle lanes and padding would waste more than
// adding up whole windows costs. A packed weight must serve every shape, so then shapes do not
// count.
bool ShouldScatter(const Convolver& c, const Part& x, const Part& w, const Shape& shape) {
  constexpr int64_t kLanes = 16;
  constexpr double kAddCost = 16;  // For an element of a window, in multiply-adds.
  constexpr double kWinogradGain = 2.5;
  if (!c.op.device().is_cpu() || c.group > 1) return false;
  const Window& window = c.window;
  const int64_t columns = window.taps() * shape.back();
  const auto depth = static_cast<double>(x.shape().back());
  double gather = depth * static_cast<double>(window.taps() * RoundUp(shape.back(), kLanes));
  if (window.kernels == Ints{3, 3} && window.strides == Ints{1, 1}) gather /= kWinogradGain;
  for (int d = 0; d < window.rank() && !c.op.is_weight(w); ++d) {
    gather *= static_cast<double>(shape[d + 1]) /
              static_cast<double>(x.shape()[d + 1] * window.strides[d]);
  }
  return (depth + kAddCost) * static_cast<double>(RoundUp(columns, kLanes)) < gather;
}

Arguments ArgumentsOf(const Convolver& convolver) {
  Arguments arguments = convolver.window.ToArguments();
  arguments["group"] = convolver.group;
  return arguments;
}

}  // namespace

Part Convolver::Forward(const Part& x, const Part& w, const Part& bias) const {
  const int64_t channels = w.shape()[0];
  if (x.spec.size() == 0 || channels == 0)
    return CastPart(op, BiasAlone(op, bias, window.OutputShape(x.shape(), channels)), x.dtype());
  const int64_t padded = PaddedChannels(op, x, group);
  const Part filter = op.Derive([&] {
    return PrepareFilter(op, PadChannels(op, w, padded / group), group,
                         IsDepthwise(padded, channels, group));
  });
  const Part input = CastPart(op, PadChannels(op, x, padded), bias.dtype());
  return CastPart(op, op.Add("_Conv", {input, filter, bias}, ArgumentsOf(*this)), x.dtype());
}

Part Convolver::Transposed(const Part& x, const Part& w, const Part& bias,
                           const Shape& shape) const {
  if (x.spec.size() == 0 || NumElements(shape) == 0)
    return CastPart(op, BiasAlone(op, bias, shape), x.dtype());
  Ints adjs(window.rank(), 0);
  const Shape covered = window.TransposedShape(x.shape(), adjs, shape.back());
  for (int d = 0; d < window.rank(); ++d) adjs[d] = shape[d + 1] - covered[d + 1];

  const auto add = [&](const Part& filter, bool scatters) {
    Arguments arguments = ArgumentsOf(*this);
    arguments["adjs"] = adjs;
    arguments["scatter"] = scatters;
    const Part input = CastPart(op, x, bias.dtype());
    return CastPart(op, op.Add("_ConvTranspose", {input, filter, bias}, arguments), x.dtype());
  };
  if (ShouldScatter(*this, x, w, shape)) {
    return add(op.Derive([&] {
      const Part matrix = op.Reshape(w, {w.shape()[0], SizeFrom(w.shape(), 1)});
      return PrepareFilter(op, op.Transpose(matrix, {1, 0}), 1);
    }),
               true);
  }

  const bool is_cpu = op.device().is_cpu();
  // A plain convolution has more methods, and takes in the sum with another gradient. A GPU's
  // methods also multiply its padding, so there the image must not grow much.
  const bool grows = NumElements(shape) / shape.back() > x.spec.size() / x.shape().back() * 5 / 4;
  std::optional<Window> reversed = is_cpu || !grows ? Reversed(window, adjs) : std::nullopt;
  const Part own =
      op.Derive([&] { return is_cpu || reversed ? ExchangeChannels(op, w, group) : w; });
  if (reversed)
    return Convolver{op, std::move(*reversed), group}.Forward(x, FlipTaps(op, own), bias);
  const bool is_depthwise = IsDepthwise(x.shape().back(), shape.back(), group);
  return add(op.Derive([&] { return PrepareFilter(op, own, group, is_depthwise); }), false);
}

Part Convolver::FilterGradient(const Part& x, const Part& dy) const {
  const int64_t channels = x.shape().back() / group;
  if (x.spec.size() == 0 || dy.spec.size() == 0) {
    Shape shape = window.kernels;
    shape.insert(shape.begin(), dy.shape().back());
    shape.push_back(channels);
    return Zeros(op, {x.dtype(), shape});
  }
  const DType dtype = KernelDType(op, x.dtype());
  const Part input = CastPart(op, PadChannels(op, x, PaddedChannels(op, x, group)), dtype);
  const Part dw =
      op.Add("_ConvFilterGradient", {input, CastPart(op, dy, dtype)}, ArgumentsOf(*this));
  return CastPart(op, op.Slice(dw, dw.rank() - 1, 0, channels), x.dtype());
}

}  // namespace doppio
