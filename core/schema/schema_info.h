#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/schema.h"

namespace doppio {

// What a Schema has collected.
struct SchemaInfo {
  enum class Count : uint8_t { kOne, kOptional, kList };

  struct Port {
    std::string name{};
    std::string doc{};
    Count count = Count::kOne;
    DTypeSet dtypes = kAllTypes;
  };

  struct Arg {
    std::string name{};
    std::string doc{};
    std::vector<ArgumentKind> kinds{};
    std::optional<ArgumentValue> default_value{};
    bool required = false;
  };

  std::string type;
  std::string doc;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Arg> args;
  std::vector<std::string> ignored_args;

  ExpressionFunction expression;
  ViewFunction views;
  CompositeFunction composite;
  ShapeFunction shapes;
  bool dynamic = false;
  GradientFunction gradient;

  bool random = false;
  bool stateful = false;
  std::vector<std::pair<int, int>> in_place;  // Input, output.
  std::optional<DeviceType> runs_on;
  std::function<bool(const LayoutQuery&)> layouts;
  bool cpu_only = false;
  bool linear_layer = false;
  std::vector<int> statistics;
  std::vector<int> shape_only;
  bool increments = false;
  std::string period;

  const Arg* FindArg(std::string_view name) const;
  bool RunsWithoutKernelOn(DeviceType device) const {
    return (expression || views || composite) && (device == DeviceType::kCpu || !cpu_only);
  }
};

}  // namespace doppio
