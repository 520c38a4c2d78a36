#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/window.h"
#include "doppio/operators/parts.h"

namespace doppio {
namespace {

// One window over the whole image is a reduction, which reads any layout and fuses.
Part PoolWhole(Composer& op, const Part& x, const Window& window, bool average) {
  Ints axes(window.rank());
  std::iota(axes.begin(), axes.end(), 1);
  return op.Compute({x}, [&](const Exprs& in) {
    if (!average) return ReduceMax(in[0], axes);
    return Cast(ReduceSum(Widen(in[0]), axes) / window.taps(), x.dtype());
  });
}

Part Pool(Composer& op, const Part& x, bool average) {
  const Window window = ParsePoolWindow(op, x.shape());
  if (x.spec.size() == 0) {
    return op.Compute({}, [&](const Exprs&) {
      return BroadcastTo(Cast(0, x.dtype()), window.OutputShape(x.shape(), x.shape().back()));
    });
  }
  if (std::ranges::max(window.pads) == 0 &&
      std::equal(window.kernels.begin(), window.kernels.end(), x.shape().begin() + 1)) {
    return PoolWhole(op, x, window, average);
  }
  Arguments arguments = window.ToArguments();
  arguments["average"] = average;
  arguments["count_include_pad"] = average && op.arg<bool>("count_include_pad");
  const Part y = op.Add("_Pool", {CastPart(op, x, KernelDType(op, x.dtype()))}, arguments);
  return CastPart(op, y, x.dtype());
}

Schema Pooling(std::string type, std::string doc, bool average) {
  Schema schema = WithWindowArgs(Schema(std::move(type)));
  if (average) schema.Arg("count_include_pad", 0, "Whether padding counts, as zeros.");
  return schema.Doc(std::move(doc))
      .Input("X", kFloatTypes, "[N, C, spatial...], with one to three spatial dimensions.")
      .Output("Y")
      .Arg("global_pooling", 0, "Whether the window is the whole image.")
      .Composite([average](Composer& op) {
        return Parts{FromImages(op, Pool(op, AsImages(op, op.input_part(0)), average))};
      });
}

}  // namespace

DOPPIO_OPERATORS(pool, registry) {
  registry.Add(Pooling("MaxPool", "The largest element of each window. NaN is passed on.", false));
  registry.Add(Pooling("AveragePool", "The mean of each window.", true));
  for (const std::string suffix : {"1D", "2D", "3D"}) {
    registry.Add(Pooling("MaxPool" + suffix, "Another name for MaxPool.", false));
    registry.Add(Pooling("AveragePool" + suffix, "Another name for AveragePool.", true));
  }
}

}  // namespace doppio
