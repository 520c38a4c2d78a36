#include "doppio/runtime/transforms/quantize/observer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace doppio::quantize {
namespace {

constexpr int kBinBits = 12;
constexpr int64_t kBins = 1 << kBinBits;  // For each sign.
constexpr int kCandidates = 128;          // For each end of the range.
constexpr double kSteps = 255;

// One end of a range, and what it does to the values of its sign.
struct End {
  double magnitude = 0;
  double kept = 0;  // How many are inside.
  double clipping_error = 0;
};

std::vector<End> CandidateEnds(std::span<const int64_t> bins, double width, double largest) {
  std::vector<End> ends;
  for (int i = kCandidates; i > 0; --i) {
    End& end = ends.emplace_back(End{.magnitude = largest * i / kCandidates});
    for (size_t bin = 0; bin < bins.size(); ++bin) {
      const auto count = static_cast<double>(bins[bin]);
      const double center = std::min((static_cast<double>(bin) + 0.5) * width, largest);
      const double excess = center - end.magnitude;
      if (excess > 0) {
        end.clipping_error += count * excess * excess;
      } else {
        end.kept += count;
      }
    }
  }
  return ends;
}

// A value inside the range is off by a uniform part of a step.
double SquaredError(const End& low, const End& high) {
  const double step = (low.magnitude + high.magnitude) / kSteps;
  return (low.kept + high.kept) * step * step / 12 + low.clipping_error + high.clipping_error;
}

}  // namespace

Quantization Spanning(double low, double high) {
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  if (low == high) return {{1}, {0}};
  const double scale = std::max<double>((high - low) / kSteps, std::numeric_limits<float>::min());
  return {{static_cast<float>(scale)}, {static_cast<int32_t>(std::lround(-low / scale))}};
}

Observer::Observer(ObserverKind kind)
    : bins_(kind == ObserverKind::kHistogram ? 2 * kBins : 0),
      exponent_(std::numeric_limits<float>::min_exponent) {}

void Observer::Observe(const Tensor& tensor, const std::string& batch) {
  if (tensor.dtype() != DType::kFloat32) dtype_ = tensor.dtype();
  if (dtype_ != DType::kFloat32 || !fault_.empty()) return;
  const Tensor dense = tensor.Contiguous();
  const std::span<const float> values(dense.data<float>(), dense.size());
  for (const float value : values) {
    if (!std::isfinite(value)) {
      fault_ = StrCat("holds ", std::isnan(value) ? "a NaN" : "an infinity", " on ", batch);
      return;
    }
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }
  saw_values_ |= !values.empty();
  if (!bins_.empty()) Count(values);
}

void Observer::Count(std::span<const float> values) {
  for (; std::max(-low_, high_) >= std::ldexp(1.0, exponent_ + kBinBits); ++exponent_) {
    for (int64_t bin = 1; bin < 2 * kBins; ++bin) {
      const int64_t count = std::exchange(bins_[bin], 0);
      bins_[bin / kBins * kBins + bin % kBins / 2] += count;
    }
  }
  const double inverse_width = std::ldexp(1.0, -exponent_);
  // Zero has no error in any range.
  for (const float value : values) {
    const auto bin = static_cast<int64_t>(std::abs(value) * inverse_width);
    bins_[bin + (value < 0 ? kBins : 0)] += value != 0 ? 1 : 0;
  }
}

std::string Observer::Fault() const {
  return fault_.empty() && !saw_values_ ? "is empty on every batch" : fault_;
}

Quantization Observer::Choose() const {
  if (bins_.empty()) return Spanning(low_, high_);
  const double width = std::ldexp(1.0, exponent_);
  const std::vector<End> highs = CandidateEnds(std::span(bins_).first(kBins), width, high_);
  const std::vector<End> lows = CandidateEnds(std::span(bins_).last(kBins), width, -low_);
  std::pair best = {lows[0], highs[0]};
  for (const End& low : lows) {
    for (const End& high : highs) {
      if (SquaredError(low, high) < SquaredError(best.first, best.second)) best = {low, high};
    }
  }
  return Spanning(-best.first.magnitude, best.second.magnitude);
}

}  // namespace doppio::quantize
