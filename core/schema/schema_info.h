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
    std::optional<std::pair<double, double>> range{};
  };

  std::string type;
  std::string doc;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Arg> args;
  std::vector<std::string> ignored_args;
  std::function<void(const Operator&)> validate;

  ExpressionFunction expression;
  ViewFunction views;
  CompositeFunction composite;
  ShapeFunction shapes;
  bool dynamic = false;
  GradientFunction gradient;

  bool random = false;
  bool stateful = false;     // Or it has an effect.
  bool loses_state = false;  // When a plan resumes.
  std::function<std::string(const void*)> save_state;
  std::function<void(std::string_view, std::shared_ptr<void>&)> restore_state;
  std::vector<std::pair<int, int>> in_place;  // Input, output.
  std::optional<DeviceType> runs_on;
  std::function<bool(const LayoutQuery&)> layouts;
  bool cpu_only = false;
  bool linear_layer = false;
  std::vector<std::pair<int, std::string>> frozen;  // The input, and the argument that frees it.
  bool may_fail = false;
  bool increments = false;
  std::string period;
  bool (*writes_any_blob)(const Operator&) = nullptr;
  Operator (*make_last_input)(const Operator&) = nullptr;
  std::string collective;

  const Arg* FindArg(std::string_view name) const;
  bool RunsWithoutKernelOn(DeviceType device) const {
    return (expression || views || composite) && (device == DeviceType::kCpu || !cpu_only);
  }
};

}  // namespace doppio
