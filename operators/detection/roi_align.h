#pragma once

// Where RoIAlign samples, for the kernels of both devices. They compute
// `_RoIAlign`(X [N,H,W,C], rois [R,4 or 5]) -> [R, pooled_h, pooled_w, C].

#include <cmath>
#include <cstdint>

#include "doppio/core/kernel.h"

#ifdef __CUDACC__
#define DOPPIO_ANY_DEVICE __host__ __device__
#else
#define DOPPIO_ANY_DEVICE
#endif

namespace doppio {

// The two rows, or columns, between which a sample lies. Outside the image both weights are 0.
struct Taps {
  int64_t low = 0;
  int64_t high = 0;
  float low_weight = 0;
  float high_weight = 0;
};

// One dimension of one region.
struct RoiAxis {
  float start;
  float bin;
  int samples;  // In each bin; negative if the region is not usable.
  int64_t size;

  DOPPIO_ANY_DEVICE Taps At(int64_t bin_index, int sample) const {
    float x = start + static_cast<float>(bin_index) * bin +
              (static_cast<float>(sample) + 0.5F) * bin / static_cast<float>(samples);
    if (x < -1 || x > static_cast<float>(size)) return {};
    x = fmaxf(x, 0);
    const auto low = static_cast<int64_t>(x);
    if (low >= size - 1) return {size - 1, size - 1, 1, 0};
    const float fraction = x - static_cast<float>(low);
    return {low, low + 1, 1 - fraction, fraction};
  }
};

struct Roi {
  int64_t image;
  RoiAxis y;
  RoiAxis x;
  bool is_usable;

  DOPPIO_ANY_DEVICE float Share() const {
    return 1 / fmaxf(static_cast<float>(y.samples * x.samples), 1);
  }
};

struct RoiAlignProblem {
  static constexpr int kMaxSamples = 4096;

  explicit RoiAlignProblem(KernelSetup& op)
      : images(op.input(0).shape[0]),
        height(op.input(0).shape[1]),
        width(op.input(0).shape[2]),
        channels(op.input(0).shape[3]),
        regions(op.input(1).shape[0]),
        roi_width(op.input(1).shape[1]),
        pooled_h(op.output(0).shape[1]),
        pooled_w(op.output(0).shape[2]),
        scale(op.arg<float>("spatial_scale")),
        sampling_ratio(op.arg<int>("sampling_ratio")),
        aligned(op.arg<bool>("aligned")),
        fault(op.DeclareFault("a region names an image that is not there, is not finite, or needs "
                              "more than 4096 samples along a bin")) {}

  DOPPIO_ANY_DEVICE RoiAxis Axis(float from, float to, int64_t bins, int64_t size) const {
    const float shift = aligned ? 0.5F : 0.0F;
    const float start = from * scale - shift;
    const float extent = (to * scale - shift) - start;
    const float bin = (aligned ? extent : fmaxf(extent, 1)) / static_cast<float>(bins);
    const float samples =
        sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : fmaxf(ceilf(bin), 0);
    const bool is_usable = fabsf(extent) < HUGE_VALF && samples <= kMaxSamples;
    return {start, bin, is_usable ? static_cast<int>(samples) : -1, size};
  }

  DOPPIO_ANY_DEVICE Roi Region(const float* rois, int64_t index) const {
    const float* box = rois + (index + 1) * roi_width - 4;
    const float image = roi_width == 5 ? box[-1] : 0;
    const bool is_there = image >= 0 && image < static_cast<float>(images);
    const RoiAxis y = Axis(box[1], box[3], pooled_h, height);
    const RoiAxis x = Axis(box[0], box[2], pooled_w, width);
    return {is_there ? static_cast<int64_t>(image) : 0, y, x,
            is_there && y.samples >= 0 && x.samples >= 0};
  }

  int64_t images, height, width, channels, regions, roi_width, pooled_h, pooled_w;
  float scale;
  int sampling_ratio;
  bool aligned;
  int32_t fault;
};

}  // namespace doppio
