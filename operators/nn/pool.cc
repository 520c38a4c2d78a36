#include <algorithm>
#include <string>
#include <utility>

#include "doppio/core/backward.h"
#include "doppio/core/base/integers.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/window.h"

namespace doppio {
namespace {

// One window over the whole image is a reduction, which reads any layout and fuses.
bool IsWhole(const Window& window, const Part& x) {
  return std::ranges::max(window.pads) == 0 &&
         std::equal(window.kernels.begin(), window.kernels.end(), x.shape().begin() + 1);
}

Part PoolWhole(Composer& op, const Part& x, const Window& window, bool average) {
  const Ints axes = AxisRange(1, 1 + window.rank());
  return op.Compute({x}, [&](const Exprs& in) {
    if (!average) return ReduceMax(in[0], axes);
    return Cast(ReduceSum(Widen(in[0]), axes) / window.taps(), x.dtype());
  });
}

Arguments KernelArguments(const Composer& op, const Window& window, bool average) {
  Arguments arguments = window.ToArguments();
  arguments["average"] = average;
  arguments["count_include_pad"] = average && op.arg<bool>("count_include_pad");
  return arguments;
}

// The kernel's mean counts all of the padding. This takes out what only rounding up has added,
// which lies in each dimension's last window.
Part WithoutAddedPadding(Composer& op, const Part& means, const Window& window, bool average) {
  if (!average || !op.arg<bool>("count_include_pad")) return means;
  const Ints added = PaddingAddedByCeiling(op, window);
  if (std::ranges::max(added) <= 0) return means;
  return op.Compute({means}, [&](const Exprs& in) {
    Expr y = Widen(in[0]);
    for (int d = 0; d < window.rank(); ++d) {
      if (added[d] <= 0) continue;
      const auto taps = static_cast<double>(window.kernels[d]);
      const auto left_out = static_cast<double>(DivideUp(added[d], window.dilations[d]));
      const Expr is_last = PlaceAlong(y.shape(), d + 1) == y.shape()[d + 1] - 1;
      y = Where(is_last, y * (taps / (taps - left_out)), y);
    }
    return Cast(y, means.dtype());
  });
}

Part Pool(Composer& op, const Part& x, bool average) {
  const Window window = ParsePoolWindow(op, x.shape());
  if (x.spec.size() == 0)
    return Zeros(op, {x.dtype(), window.OutputShape(x.shape(), x.shape().back())});
  if (IsWhole(window, x)) return PoolWhole(op, x, window, average);
  if (SizeOf(x.dtype()) == 1 && op.device().is_cpu()) {
    // Signed bytes are in the order of unsigned ones once their first bit is flipped.
    const auto flipped = [&](const Part& part, DType to) {
      if (x.dtype() == DType::kUInt8) return part;
      return op.Compute({op.View(part, {to, part.shape()}, part.strides, 0)}, [&](const Exprs& in) {
        return in[0] ^ (to == DType::kUInt8 ? 128 : -128);
      });
    };
    return flipped(op.Add("_Int8MaxPool", {flipped(x, DType::kUInt8)}, window.ToArguments()),
                   DType::kInt8);
  }
  const DType dtype =
      kFloatTypes.contains(x.dtype()) ? KernelDType(op, x.dtype()) : DType::kFloat32;
  const Part y = op.Add("_Pool", {CastPart(op, x, dtype)}, KernelArguments(op, window, average));
  return CastPart(op, WithoutAddedPadding(op, y, window, average), x.dtype());
}

Part PoolGradient(Composer& op, const Part& x, bool average) {
  RequireOneInputDType(op);
  const Window window = ParsePoolWindow(op, x.shape());
  const Shape shape = window.OutputShape(x.shape(), x.shape().back());
  const Part y = AsOutputImages(op, 1, shape);
  const Part dy = AsOutputImages(op, 2, shape);
  if (x.spec.size() == 0) return Zeros(op, x.spec);
  const bool shares_ties = !average && op.arg<bool>("share_ties");
  if (IsWhole(window, x)) {
    if (!average) {
      return op.Compute({x, y, dy}, [&](const Exprs& in) {
        const Expr is_maximum = in[0] == in[1];
        if (!shares_ties) return Where(is_maximum, in[2], 0);
        const Expr ties =
            ReduceSum(Cast(is_maximum, Widened(x.dtype())), AxisRange(1, 1 + window.rank()));
        return Cast(Where(is_maximum, Widen(in[2]) / ties, 0), x.dtype());
      });
    }
    const Part share = op.Compute(
        {dy}, [&](const Exprs& in) { return Cast(Widen(in[0]) / window.taps(), x.dtype()); });
    return op.Expand(share, x.shape());
  }
  const DType dtype = KernelDType(op, x.dtype());
  Parts inputs(3, WithoutAddedPadding(op, CastPart(op, dy, dtype), window, average));
  if (average) {  // Only X's shape matters, so nothing keeps or copies its elements.
    inputs[0] = op.View(inputs[2], {dtype, x.shape()}, Strides(x.rank(), 0), 0);
  } else {
    inputs[0] = op.Contiguous(CastPart(op, x, dtype));
    inputs[1] = CastPart(op, y, dtype);
  }
  Arguments arguments = KernelArguments(op, window, average);
  arguments["share_ties"] = shares_ties;
  return CastPart(op, op.Add("_PoolGradient", inputs, arguments), x.dtype());
}

void AddPoolGradient(bool average, Backward& b) {
  Arguments arguments = b.forward().arguments;
  if (!average) arguments["share_ties"] = true;
  b.Add(b.forward().type + "Gradient", {b.input(0), b.output(0), b.output_gradient(0)},
        {b.input_gradient(0)}, arguments);
}

Schema Pooling(std::string type, bool average, Part (*compose)(Composer&, const Part&, bool)) {
  Schema schema = WithWindowArgs(Schema(std::move(type)));
  if (average) schema.Arg("count_include_pad", 0, "Whether padding counts, as zeros.");
  if (!average && compose == PoolGradient)
    schema.Arg("share_ties", 0,
               "A window's equal maxima share its gradient; else each gets all of it.");
  const DTypeSet dtypes = !average && compose == Pool
                              ? kFloatTypes | DTypeSet{DType::kUInt8, DType::kInt8}
                              : kFloatTypes;
  return schema.Input("X", dtypes, "[N, C, spatial...], with one to three spatial dimensions.")
      .Arg("global_pooling", 0, "Whether the window is the whole image.")
      .Composite([=](Composer& op) {
        return Parts{FromImages(op, compose(op, AsImages(op, op.input_part(0)), average))};
      });
}

void AddPooling(Registry& registry, const std::string& type, std::string doc, bool average) {
  registry.Add(Pooling(type, average, Pool)
                   .Doc(std::move(doc))
                   .Output("Y")
                   .Gradient(std::bind_front(AddPoolGradient, average)));
  registry.Add(Pooling(type + "Gradient", average, PoolGradient)
                   .Doc("The gradient of " + type + ".")
                   .Input("Y", kFloatTypes)
                   .Input("dY", kFloatTypes)
                   .Output("dX"));
}

}  // namespace

DOPPIO_OPERATORS(pool, registry) {
  AddPooling(registry, "MaxPool", "The largest element of each window. NaN is passed on.", false);
  AddPooling(registry, "AveragePool", "The mean of each window.", true);
  for (const std::string suffix : {"1D", "2D", "3D"}) {
    AddPooling(registry, "MaxPool" + suffix, "Another name for MaxPool.", false);
    AddPooling(registry, "AveragePool" + suffix, "Another name for AveragePool.", true);
  }
}

}  // namespace doppio
