#pragma once

// Convolutions and pooling as plain loops, in float64.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {

using Doubles = std::vector<double>;

// Multiples of 1/64, which every float dtype holds.
inline Tensor Draw(const Shape& shape) {
  static std::minstd_rand random;
  Doubles values(NumElements(shape));
  std::ranges::generate(values, [] { return static_cast<double>(random() % 129) / 64 - 1; });
  return Tensor::From(shape, values);
}

inline Tensor ChannelsFirst(const Tensor& tensor) {
  Shape shape = tensor.shape();
  Strides strides = tensor.strides();
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return tensor.View({tensor.dtype(), shape}, strides).Clone();
}

inline Shape Spatial(const Shape& shape) { return {shape.begin() + 1, shape.end() - 1}; }

// A channels-last layer. An empty list has its default.
struct Layer {
  Shape x;
  Shape w;  // For a pooling, the kernel.
  Ints pads{};
  Ints strides{};
  Ints dilations{};
  int64_t group = 1;

  size_t rank() const { return x.size() - 2; }
  int64_t pad(size_t i) const { return pads.empty() ? 0 : pads[i]; }
  int64_t stride(size_t d) const { return strides.empty() ? 1 : strides[d]; }
  int64_t dilation(size_t d) const { return dilations.empty() ? 1 : dilations[d]; }
  int64_t Overhang(const Shape& kernel, size_t d) const {
    return (kernel[d] - 1) * dilation(d) + 1 - pad(d) - pad(rank() + d);
  }
  Arguments arguments() const {
    return {{"pads", pads}, {"strides", strides}, {"dilations", dilations}};
  }

  Shape Output(const Shape& kernel, int64_t channels) const {
    Shape y = x;
    for (size_t d = 0; d < rank(); ++d) y[d + 1] = (x[d + 1] - Overhang(kernel, d)) / stride(d) + 1;
    y.back() = channels;
    return y;
  }

  // Calls `visit(window, tap, pixel)` for each tap that falls inside `image`.
  template <class Visit>
  void ForEachTap(const Shape& windows, const Shape& kernel, const Shape& image,
                  const Visit& visit) const {
    const Shape grid(windows.begin(), windows.end() - 1);
    for (int64_t window = 0; window < NumElements(grid); ++window) {
      const Shape at = detail::IndexAt(window, grid);
      for (int64_t tap = 0; tap < NumElements(kernel); ++tap) {
        const Shape offset = detail::IndexAt(tap, kernel);
        int64_t pixel = at[0];
        bool is_inside = true;
        for (size_t d = 0; d < rank(); ++d) {
          const int64_t position = at[d + 1] * stride(d) + offset[d] * dilation(d) - pad(d);
          is_inside &= position >= 0 && position < image[d + 1];
          pixel = pixel * image[d + 1] + position;
        }
        if (is_inside) visit(window, tap, pixel);
      }
    }
  }
};

inline Tensor Repeated(const Tensor& bias, const Shape& shape) {
  Strides strides(shape.size(), 0);
  strides.back() = 1;
  return bias.View({kFloat64, shape}, strides).Clone();
}

// Each element of the filter joins a channel of a window to a channel of a pixel. A convolution
// sums into the windows, and its transpose into the pixels. Calls `visit(x, w, y)` with positions.
template <class Visit>
void ForEachProduct(const Layer& layer, const Shape& y, bool transposed, const Visit& visit) {
  const Shape kernel = Spatial(layer.w);
  const Shape& windows = transposed ? layer.x : y;
  const Shape& image = transposed ? y : layer.x;
  const int64_t taps = NumElements(kernel);
  const int64_t depth = layer.w.back();
  layer.ForEachTap(windows, kernel, image, [&](int64_t window, int64_t tap, int64_t pixel) {
    for (int64_t f = 0; f < layer.w[0]; ++f) {
      const int64_t outer = window * windows.back() + f;
      const int64_t inner = pixel * image.back() + f / (layer.w[0] / layer.group) * depth;
      for (int64_t c = 0; c < depth; ++c)
        visit(transposed ? outer : inner + c, (f * taps + tap) * depth + c,
              transposed ? inner + c : outer);
    }
  });
}

inline Tensor Convolved(const Layer& layer, const Tensors& in, bool transposed) {
  const Shape kernel = Spatial(layer.w);
  Shape shape = layer.Output(kernel, in[2].size());
  for (size_t d = 0; transposed && d < layer.rank(); ++d)
    shape[d + 1] = (layer.x[d + 1] - 1) * layer.stride(d) + layer.Overhang(kernel, d);
  Tensor result = Repeated(in[2], shape);
  const double* x = in[0].data<double>();
  const double* w = in[1].data<double>();
  auto* y = result.data<double>();
  ForEachProduct(layer, shape, transposed,
                 [&](int64_t i, int64_t k, int64_t o) { y[o] += x[i] * w[k]; });
  return result;
}

inline Tensor Pooled(const Layer& layer, const Tensor& x, bool average, bool counts_padding) {
  const int64_t channels = layer.x.back();
  const Shape shape = layer.Output(layer.w, channels);
  std::vector<Doubles> windows(NumElements(shape));
  layer.ForEachTap(shape, layer.w, layer.x, [&](int64_t window, int64_t, int64_t pixel) {
    for (int64_t c = 0; c < channels; ++c)
      windows[window * channels + c].push_back(x.data<double>()[pixel * channels + c]);
  });
  return Generate({kFloat64, shape}, [&](int64_t i) {
    const double sum = std::reduce(windows[i].begin(), windows[i].end());
    const int64_t count = counts_padding ? NumElements(layer.w) : std::ssize(windows[i]);
    return average || std::isnan(sum) ? sum / static_cast<double>(count)
                                      : std::ranges::max(windows[i]);
  });
}

}  // namespace doppio::test
