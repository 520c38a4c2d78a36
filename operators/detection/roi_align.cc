#include "doppio/operators/detection/roi_align.h"

#include <algorithm>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/cpu_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/detection/roi_align.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Adds a sample to the channels from `c` on, as far as they fill vectors. Returns where it stopped.
template <class D>
int64_t AddSample(D d, const std::array<const float*, 4>& pixels,
                  const std::array<float, 4>& weights, int64_t c, int64_t channels, float* sum) {
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); c + lanes <= channels; c += lanes) {
    auto total = hn::LoadU(d, sum + c);
    for (size_t i = 0; i < 4; ++i)
      total = hn::MulAdd(hn::Set(d, weights[i]), hn::LoadU(d, pixels[i] + c), total);
    hn::StoreU(total, d, sum + c);
  }
  return c;
}

void AlignBin(const RoiAlignProblem& p, const Roi& roi, const float* x, int64_t row, int64_t column,
              float* y) {
  const float* image = x + roi.image * p.height * p.width * p.channels;
  const auto at = [&](int64_t i, int64_t j) { return image + (i * p.width + j) * p.channels; };
  std::fill_n(y, p.channels, 0.0F);
  for (int i = 0; i < roi.y.samples; ++i) {
    const Taps rows = roi.y.At(row, i);
    for (int j = 0; j < roi.x.samples && rows.low_weight != 0; ++j) {
      const Taps columns = roi.x.At(column, j);
      if (columns.low_weight == 0) continue;
      const float above = rows.low_weight * roi.Share();
      const float below = rows.high_weight * roi.Share();
      const std::array pixels = {at(rows.low, columns.low), at(rows.low, columns.high),
                                 at(rows.high, columns.low), at(rows.high, columns.high)};
      const std::array weights = {above * columns.low_weight, above * columns.high_weight,
                                  below * columns.low_weight, below * columns.high_weight};
      const int64_t done = AddSample(hn::ScalableTag<float>(), pixels, weights, 0, p.channels, y);
      AddSample(hn::CappedTag<float, 1>(), pixels, weights, done, p.channels, y);
    }
  }
}

}  // namespace
}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

Kernel PrepareRoiAlign(KernelSetup& op) {
  constexpr double kOperationsInBin = 16;
  return [p = RoiAlignProblem(op), align = DOPPIO_DISPATCH(AlignBin),
          threads = ThreadsFor(kOperationsInBin * static_cast<double>(op.output(0).size()), op)](
             const KernelCall& call) {
    Balance(threads, p.regions * p.pooled_h, [&](int, Queues::Taker& lines) {
      while (const std::optional<int64_t> line = lines.Next()) {
        const Roi roi = p.Region(call.input<float>(1), *line / p.pooled_h);
        if (!roi.is_usable) ReportFault(call, p.fault);
        for (int64_t column = 0; roi.is_usable && column < p.pooled_w; ++column) {
          align(p, roi, call.input<float>(0), *line % p.pooled_h, column,
                call.output<float>(0) + (*line * p.pooled_w + column) * p.channels);
        }
      }
    });
  };
}

}  // namespace
}  // namespace cpu

namespace {

Schema Declare(std::string type, DTypeSet dtypes) {
  return Schema(std::move(type))
      .Input("X", dtypes, "[N,C,H,W], or [N,H,W,C].")
      .Input("rois", dtypes, "[R,5] as the image, x1, y1, x2, y2; or [R,4], in the first image.")
      .Output("Y", "[R,C,pooled_h,pooled_w], or with the channels last.")
      .Arg("pooled_h", 1, "Bins down a region.")
      .Arg("pooled_w", 1, "Bins across it.")
      .Arg("spatial_scale", 1.0, "From the regions' coordinates to those of X.")
      .Arg("sampling_ratio", -1, "Samples along a bin; if not positive, one for each cell.")
      .Arg("aligned", false, "Takes a cell's centre to be half a cell in.");
}

Parts RoiAlign(Composer& op) {
  const Shape& rois = op.input(1).shape;
  Require(op.input(0).rank() == 4, "X must have 4 dimensions");
  Require(rois.size() == 2 && (rois[1] == 4 || rois[1] == 5),
          "rois must have the shape [R,4] or [R,5]");
  Arguments arguments;
  for (const char* name : {"pooled_h", "pooled_w", "spatial_scale", "sampling_ratio", "aligned"}) {
    arguments[name] = op.argument(name);
  }
  const auto cast = [&](const Part& part, DType dtype) {
    return part.dtype() == dtype
               ? part
               : op.Compute({part}, [&](const Exprs& in) { return Cast(in[0], dtype); });
  };
  const bool is_last = IsChannelsLast(op);
  const Part x = is_last ? op.input_part(0) : op.Transpose(op.input_part(0), {0, 2, 3, 1});
  const Part y =
      cast(op.Add("_RoIAlign", {cast(x, DType::kFloat32), cast(op.input_part(1), DType::kFloat32)},
                  arguments),
           x.dtype());
  return {is_last ? y : op.Transpose(y, {0, 3, 1, 2})};
}

std::vector<TensorSpec> PooledSpec(const OpContext& op) {
  const Shape& x = op.input(0).shape;
  const Shape pooled = {op.input(1).shape[0], op.arg<int64_t>("pooled_h"),
                        op.arg<int64_t>("pooled_w"), x[3]};
  Require(pooled[1] > 0 && pooled[2] > 0, "`pooled_h` and `pooled_w` must be positive");
  Require(x[1] > 0 && x[2] > 0, "the images have no pixels");
  return {{DType::kFloat32, pooled}};
}

}  // namespace

DOPPIO_OPERATORS(roi_align, registry) {
  registry.Add(Declare("RoIAlign", kHalfTypes | DTypeSet{DType::kFloat32})
                   .Doc("Cuts each region into bins, and averages bilinear samples of X in each.")
                   .Arg("order", "NCHW", "NCHW or NHWC.")
                   .Composite(RoiAlign));
  registry.Add(Declare("_RoIAlign", {DType::kFloat32}).Shapes(PooledSpec).MayFail());
  registry.AddKernel("_RoIAlign", DeviceType::kCpu, cpu::PrepareRoiAlign);
}

}  // namespace doppio
#endif
