// A few neighbouring threads, its lanes, share each output's sum.

#include <algorithm>
#include <bit>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

struct Share {
  static constexpr int kTermsPerLane = 8;

  int64_t outputs;
  int64_t step;
  int64_t terms;
  int lanes;  // A power of two, up to a warp.

  Share(int64_t all_outputs, int64_t step, int64_t terms)
      : outputs(DivideUp(all_outputs, step)),
        step(step),
        terms(terms),
        lanes(std::bit_floor<uint64_t>(std::clamp<int64_t>(terms / kTermsPerLane, 1, 32))) {}

  unsigned blocks() const { return BlocksFor(outputs * lanes); }
  __device__ int lane() const { return threadIdx.x & (lanes - 1); }
  __device__ int64_t PerLane(int64_t count) const { return count >> (__ffs(lanes) - 1); }
  __device__ int64_t number() const { return PerLane(ThreadNumber()); }
  // Spare threads repeat the last output, since the whole warp must take part in Total.
  __device__ int64_t output() const { return std::min(number(), outputs - 1) * step; }
  __device__ bool stores() const { return lane() == 0 && number() < outputs; }

  // This lane's part of the sum of products of two strided vectors.
  template <class T>
  __device__ Wide<T> Dot(const T* a, int64_t a_stride, const T* b, int64_t b_stride) const {
    a += lane() * a_stride;
    b += lane() * b_stride;
    Wide<T> sum = 0;
#pragma unroll 4
    for (int64_t left = PerLane(terms - lane() + lanes - 1); left > 0; --left) {
      sum += Wide<T>(*a) * Wide<T>(*b);
      a += lanes * a_stride;
      b += lanes * b_stride;
    }
    return sum;
  }

  template <class T>
  __device__ T Total(T sum) const {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(~0U, sum, distance);
    }
    return sum;
  }
};

// The digits of an output's number, last first.
struct OutputRadices {
  Radix per_group;
  Radix groups;
  Radices sizes;
};

template <class T>
__global__ void DirectLayer(Layer layer, OutputRadices radices, int64_t y_per_group, Share share,
                            Operands operands) {
  int64_t row = share.output();
  const int64_t member = radices.per_group.TakeDigit(row);
  const int64_t group = radices.groups.TakeDigit(row);
  const int64_t channel = group * y_per_group + member;
  const int64_t first_input = group * share.terms;
  // W is [O, taps, C / groups], or if transposed [C, taps, O / groups].
  const int64_t tap_stride = layer.transposed ? y_per_group : share.terms;
  const int64_t filter_stride = layer.taps() * tap_stride;
  const int64_t input_stride = layer.transposed ? filter_stride : 1;
  const T* x = static_cast<const T*>(operands.x) + first_input;
  const T* w = static_cast<const T*>(operands.w) +
               (layer.transposed ? first_input * filter_stride + member : channel * filter_stride);

  Wide<T> sum = 0;
  ForEachTap(layer, layer.transposed, Pixel(radices.sizes, row), [&](int64_t tap, int64_t source) {
    sum += share.Dot(x + source, 1, w + tap * tap_stride, input_stride);
  });
  sum = share.Total(sum);
  if (share.stores()) Finish<Pack<T, 1>>(layer, operands, row, channel, &sum);
}

template <class T>
__global__ void DirectProduct(Product product, Radix columns, Radix rows, Share share,
                              Operands operands) {
  int64_t matrix = share.output();
  const int64_t column = columns.TakeDigit(matrix);
  const int64_t row = rows.TakeDigit(matrix);
  const T* x = static_cast<const T*>(operands.x) + product.x.Offset(matrix, row, 0);
  const T* w = static_cast<const T*>(operands.w) + product.w.Offset(matrix, 0, column);
  const Wide<T> sum =
      share.Total(share.Dot(x, product.x.Offset(0, 0, 1), w, product.w.Offset(0, 1, 0)));
  if (share.stores()) static_cast<T*>(operands.y)[product.y.Offset(matrix, row, column)] = sum;
}

}  // namespace

void ComputeDirectly(const Layer& layer, const Operands& operands, int64_t step) {
  const Share share(layer.y_rows() * layer.y_channels, step, layer.x_per_group());
  const OutputRadices radices = {layer.y_per_group(), layer.groups,
                                 RadicesOf(layer, &WindowAxis::output)};
  VisitFloat(layer.arithmetic.dtype, [&](auto element) {
    DirectLayer<decltype(element)><<<share.blocks(), kBlockThreads, 0, operands.stream>>>(
        layer, radices, layer.y_per_group(), share, operands);
  });
}

void ComputeDirectly(const Product& product, const Operands& operands, int64_t step) {
  const Share share(product.batch * product.m * product.n, step, product.k);
  VisitFloat(product.arithmetic.dtype, [&](auto element) {
    DirectProduct<decltype(element)><<<share.blocks(), kBlockThreads, 0, operands.stream>>>(
        product, product.n, product.m, share, operands);
  });
}

}  // namespace doppio::cuda
