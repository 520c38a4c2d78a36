#pragma once

#include <string>
#include <vector>

#include "doppio/runtime/transforms/quantize/dataflow.h"

namespace doppio::quantize {

// The weights of a Conv or an FC, which take in the channel scales and shifts that follow it.
class LayerWeights {
 public:
  // Why the operator's weights cannot be quantized, or "".
  static std::string Obstacle(const Dataflow& flow, int op);

  LayerWeights(const Dataflow& flow, int op);

  // Takes in `op`, which reads the layer's output `version`, if it is such an operator.
  bool Fold(const Dataflow& flow, int op, int version);

  // qint8 from -127 to 127, with a scale for each output channel. Both fail unless all is finite.
  Tensor Filter() const;
  Tensor Bias() const;

 private:
  Tensor filter_;
  std::vector<double> gains_;
  std::vector<double> biases_;
  // Of the output; the rank is 0 if it is not known.
  int64_t rank_;
  int64_t channel_axis_;
};

// A one-element tensor as quint8, without error.
Tensor ExactScalar(const Tensor& scalar);

// The operator that makes the tensor in an init net.
Operator FillOf(const std::string& blob, const Tensor& tensor);

}  // namespace doppio::quantize
