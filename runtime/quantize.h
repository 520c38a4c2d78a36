#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

// The feeds of one run. They are loaded when they are needed, and more than once.
struct CalibrationBatch {
  std::string name{};  // For messages.
  std::function<NamedTensors()> load{};
};

// How the range of an activation is chosen.
enum class ObserverKind : uint8_t {
  kMinMax,     // It holds every value that was seen.
  kHistogram,  // It has the least squared error, and may clip rare values.
};

enum class QuantizationScheme : uint8_t {
  kStatic,    // 8-bit weights and activations, with ranges from calibration data.
  kDynamic,   // 8-bit weights, and 8-bit activations whose ranges each run finds.
  kFourBits,  // 4-bit weights in blocks, and float activations.
};

struct QuantizeOptions {
  ObserverKind observer = ObserverKind::kHistogram;
  // Operators to leave in float, each by its type, its name, one of its outputs, or "#" and its
  // index.
  std::vector<std::string> exclude{};
  int threads = 0;  // As in Options.
  std::function<void(size_t done, size_t total)> progress{};
  QuantizationScheme scheme = QuantizationScheme::kStatic;
  int block_size = 32;  // For four bits: so many weights share a scale.
};

struct QuantizedModel {
  struct Layer {
    std::string type{};  // In the quantized net.
    std::string blob{};  // In the float net.
    Quantization quantization{};
    // The root mean square of its difference from the float net's blob, over that of the blob, on
    // the calibration data. It includes the error of the layers before it. A scheme that needs no
    // such data gives that of the layer's weights.
    double error = 0;
  };
  struct FloatOperator {
    int index = 0;  // In the float net.
    std::string reason{};
  };

  Net init_net{};
  Net net{};  // It has the float net's inputs and outputs.
  std::vector<Layer> layers{};
  std::vector<FloatOperator> float_operators{};
};

// Rewrites `net` by the scheme. The static one runs it on the CPU over the batches; the others take
// none. `weights` is not changed; the init net makes all that the new net needs of it.
DOPPIO_API QuantizedModel QuantizeNet(const Net& net, const Workspace& weights,
                                      const std::vector<CalibrationBatch>& batches,
                                      const QuantizeOptions& options = {});

}  // namespace doppio
