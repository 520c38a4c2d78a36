// Where a pooling finds its maxima, and a transposed convolution that is given its output's size.

#include <algorithm>
#include <limits>
#include <utility>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/window.h"

namespace doppio {
namespace {

// [N, spatial..., C] as [N, positions..., C, taps...], with `border` in the padding.
Part Unfolded(Composer& op, const Part& x, const Window& window, double border) {
  const Ints spatial = AxisRange(1, 1 + window.rank());
  const auto list = [&](const Ints& values) {
    return ConstantPart(op, Tensor::From({std::ssize(values)}, values));
  };
  const Part value =
      op.Compute({}, [&](const Exprs&) { return Cast(Cast(border, DType::kFloat64), x.dtype()); });
  const Part padded = op.Add("Pad", {x, list(window.pads), value, list(spatial)});
  Shape shape = window.OutputShape(x.shape(), x.shape().back());
  Strides strides = padded.strides;
  for (int d = 0; d < window.rank(); ++d) {
    shape.push_back(window.kernels[d]);
    strides.push_back(strides[d + 1] * window.dilations[d]);
    strides[d + 1] *= window.strides[d];
  }
  return op.View(padded, {x.dtype(), shape}, strides, 0);
}

Parts MaxPoolIndices(Composer& op) {
  const Part x = AsImages(
      op, CastPart(op, op.input_part(0),
                   op.input(0).dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32));
  const Window window = ParsePoolWindow(op, x.shape());
  const Part windows = Unfolded(op, x, window, -std::numeric_limits<double>::infinity());
  const Shape& all = windows.shape();
  const Ints taps = AxisRange(x.rank(), x.rank() + window.rank());
  const Shape image(x.shape().begin() + 1, x.shape().end() - 1);
  const int64_t pixels = NumElements(image);
  const Strides strides = ContiguousStrides(image);
  return {FromImages(op, op.Compute({windows}, [&](const Exprs& in) {
    Expr found = (in[0] == ReduceMax(in[0], taps)) | (in[0] != Expr(in[0]));
    Expr pixel = Cast(0, DType::kInt64);
    for (int d = 0; d < window.rank(); ++d) {
      const Expr place = PlaceAlong(all, d + 1) * window.strides[d] - window.pad_before(d) +
                         PlaceAlong(all, x.rank() + d) * window.dilations[d];
      found = found & (place >= 0) & (place < image[d]);
      pixel = pixel + place * strides[d];
    }
    pixel = ReduceMin(Where(found, pixel, pixels - 1), taps);
    if (op.arg<bool>("column_major")) {
      const Expr row_major = std::exchange(pixel, Cast(0, DType::kInt64));
      for (int d = window.rank(); d-- > 0;) {
        const Expr above = row_major / strides[d];
        pixel = pixel * image[d] + (above - above / image[d] * image[d]);
      }
    }
    const Expr plane = PlaceAlong(all, 0) * x.shape().back() + PlaceAlong(all, x.rank() - 1);
    return Reshape(plane * pixels + pixel, {all.begin(), all.begin() + x.rank()});
  }))};
}

Parts ConvTransposeToSize(Composer& op) {
  constexpr int kOddPaddingLast = 2;
  const Shape x = AsImages(op, op.input_part(0)).shape();
  const Shape w = AsImages(op, op.input_part(1)).shape();
  Require(x.size() == w.size(), "the input and the filter must have one rank");
  Window window = ParseTransposedWindow(op, w);
  Ints adjs = op.has_arg("adjs") ? op.arg<Ints>("adjs") : Ints(window.rank());
  Ints sizes = op.arg<Ints>("sizes");
  if (sizes.size() == x.size()) sizes.erase(sizes.begin(), sizes.begin() + 2);
  NumElements(sizes);
  NumElements(adjs);
  Require(std::ssize(adjs) == window.rank() && (sizes.empty() || sizes.size() == adjs.size()),
          "`sizes` and `adjs` need a value for each spatial dimension");
  const Shape whole = window.TransposedShape(x, adjs, 0);
  for (int d = 0; d < window.rank(); ++d) {
    const int64_t excess = whole[d + 1] - (sizes.empty() ? x[d + 1] * window.strides[d] : sizes[d]);
    const int64_t cropped = std::max<int64_t>(excess, 0);
    adjs[d] += cropped - excess;
    window.pads[d] =
        op.arg<int64_t>("legacy_pad") == kOddPaddingLast ? cropped / 2 : cropped - cropped / 2;
    window.pads[window.rank() + d] = cropped - window.pads[d];
  }
  Arguments arguments = window.ToArguments();
  arguments.insert(
      {{"adjs", adjs}, {"group", op.argument("group")}, {"order", op.argument("order")}});
  return {op.Add("ConvTranspose", InputParts(op), arguments)};
}

}  // namespace

DOPPIO_OPERATORS(window_places, registry) {
  registry.Add(WithWindowArgs(Schema("MaxPoolIndices"))
                   .Doc("Where MaxPool finds each maximum: the first, if there are several.")
                   .Input("X", kFloatTypes | DTypeSet{DType::kUInt8, DType::kInt8})
                   .Output("indices", "int64 positions in X as [N, C, spatial...].")
                   .Arg("global_pooling", 0, "Whether the window is the whole image.")
                   .Arg("column_major", false, "Inside an image, the first dimension runs fastest.")
                   .Composite(MaxPoolIndices));
  registry.Add(
      WithWindowArgs(Schema("ConvTransposeToSize"))
          .Doc("ConvTranspose, with the pads that give the output its sizes. `legacy_pad` is "
               "2 or 4, and says where an odd one goes.")
          .Input("X", kFloatTypes)
          .Input("W", kFloatTypes)
          .OptionalInput("B", kFloatTypes)
          .Output("Y")
          .Arg("sizes", Ints{}, "The spatial ones; if empty, X's times the strides.")
          .OptionalArg("adjs", {ArgumentKind::kInts}, "As in ConvTranspose.")
          .Arg("group", 1, "As in ConvTranspose.")
          .Composite(ConvTransposeToSize));
}

}  // namespace doppio
