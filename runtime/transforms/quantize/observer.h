#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "doppio/runtime/quantize.h"

namespace doppio::quantize {

// The quint8 parameters that span [low, high] and zero.
Quantization Spanning(double low, double high);

// Watches one blob over the calibration runs.
class Observer {
 public:
  explicit Observer(ObserverKind kind);

  void Observe(const Tensor& tensor, const std::string& batch);

  DType dtype() const { return dtype_; }
  // Why no range can be chosen, or "".
  std::string Fault() const;
  Quantization Choose() const;

 private:
  void Count(std::span<const float> values);

  DType dtype_ = DType::kFloat32;
  bool saw_values_ = false;
  std::string fault_;
  float low_ = 0;
  float high_ = 0;
  // Magnitudes of the positive values, then of the negative ones. A bin is 2^exponent_ wide, so
  // bins merge exactly when the range grows, and the order of the batches does not matter.
  std::vector<int64_t> bins_;
  int exponent_;
};

}  // namespace doppio::quantize
