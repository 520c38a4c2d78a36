#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "doppio/runtime/transforms/quantize/dataflow.h"
#include "doppio/runtime/transforms/quantize/weights.h"

namespace doppio::quantize {

// Operators of the float net that may become one 8-bit operator.
struct Group {
  enum class Kind : uint8_t {
    kFloat,
    kLayer,  // Conv or FC.
    // The rest are not worth a Quantize of their own, and follow their inputs.
    kSum,        // Of tensors.
    kScalarSum,  // Of a tensor and a constant with one element.
    kMixing,     // The output has a range of its own.
    kMoving,     // It has the input's.
  };

  bool observes_output() const {
    return kind != Kind::kFloat && kind != Kind::kScalarSum && kind != Kind::kMoving;
  }

  Kind kind = Kind::kFloat;
  std::vector<int> operators{};
  std::string reason{};  // Why it stays in float.
  std::string type{};    // Of the 8-bit operator, without any "Relu" at its end.
  Arguments arguments{};
  // The versions that are 8-bit in that operator: its first inputs, and its first outputs.
  std::vector<int> inputs{};
  std::vector<int> outputs{};
  std::optional<LayerWeights> weights{};
  bool relu = false;
  float ceiling = std::numeric_limits<float>::infinity();
};

// For each operator, whether QuantizeOptions::exclude names it.
std::vector<bool> FindExcluded(const Net& net, const std::vector<std::string>& exclude);

// Every operator is in one group. They come in the order of their first operators.
std::vector<Group> FindGroups(const Dataflow& flow, const std::vector<std::string>& exclude);

}  // namespace doppio::quantize
