#include <algorithm>

#include "doppio/operators/builtin.h"
#include "doppio/operators/detection/roi_align.h"

namespace doppio {
namespace {

// A block takes one bin at a time, and its threads the channels.
__global__ void AlignBins(RoiAlignProblem p, const float* x, const float* rois, float* y,
                          int32_t* status) {
  const int64_t bins = p.pooled_h * p.pooled_w;
  for (int64_t bin = blockIdx.x; bin < p.regions * bins; bin += gridDim.x) {
    const Roi roi = p.Region(rois, bin / bins);
    if (!roi.is_usable) {
      *status = p.fault;
      continue;
    }
    for (int64_t c = threadIdx.x; c < p.channels; c += blockDim.x) {
      const float* image = x + roi.image * p.height * p.width * p.channels + c;
      const auto at = [&](int64_t row, int64_t column) {
        return image[(row * p.width + column) * p.channels];
      };
      float sum = 0;
      for (int i = 0; i < roi.y.samples; ++i) {
        const Taps rows = roi.y.At(bin % bins / p.pooled_w, i);
        for (int j = 0; j < roi.x.samples && rows.low_weight != 0; ++j) {
          const Taps columns = roi.x.At(bin % p.pooled_w, j);
          if (columns.low_weight == 0) continue;
          const auto along = [&](int64_t row) {
            return columns.low_weight * at(row, columns.low) +
                   columns.high_weight * at(row, columns.high);
          };
          sum += rows.low_weight * along(rows.low) + rows.high_weight * along(rows.high);
        }
      }
      y[bin * p.channels + c] = sum * roi.Share();
    }
  }
}

Kernel PrepareRoiAlign(KernelSetup& op) {
  const RoiAlignProblem problem(op);
  const auto blocks = static_cast<unsigned>(
      std::min<int64_t>(problem.regions * problem.pooled_h * problem.pooled_w, 1 << 20));
  const auto threads =
      static_cast<unsigned>(std::min<int64_t>((problem.channels + 31) / 32 * 32, 256));
  return [=](const KernelCall& call) {
    AlignBins<<<blocks, threads, 0, call.stream>>>(
        problem, call.input<float>(0), call.input<float>(1), call.output<float>(0), call.status);
  };
}

}  // namespace

DOPPIO_OPERATORS(roi_align, registry) {
  registry.AddKernel("_RoIAlign", DeviceType::kCuda, PrepareRoiAlign);
}

}  // namespace doppio
