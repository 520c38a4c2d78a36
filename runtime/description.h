#pragma once

#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "doppio/runtime/files.h"

namespace doppio {

// What a model takes and gives, so far as its file says.
struct ModelDescription {
  struct Size {
    int64_t value = -1;  // -1 if it may vary.
    std::string name{};  // As "batch"; equal names stand for equal sizes.
  };

  struct Port {
    std::string name{};
    std::optional<DType> dtype{};
    std::optional<std::vector<Size>> shape{};
    // The names of a classifier's classes: those that an output's integers number, or its columns.
    std::vector<std::string> labels{};
  };

  std::vector<Port> inputs{};  // Without the weights.
  std::vector<Port> outputs{};
  std::map<std::string, std::string> metadata{};
};

DOPPIO_API ModelDescription DescribeModel(const Model& model);

// A line for each input, output and entry.
DOPPIO_API std::ostream& operator<<(std::ostream& out, const ModelDescription& description);

}  // namespace doppio
