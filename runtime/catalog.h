#pragma once

// The operators that this process knows: the built-in ones, and those added here.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/arguments.h"
#include "doppio/core/device.h"

namespace doppio {

class Registry;
class Schema;

// What it takes to write an operator into a net.
struct OperatorSignature {
  enum class Count : uint8_t { kOne, kOptional, kList };
  struct Port {
    std::string name{};
    Count count = Count::kOne;
  };
  struct Arg {
    std::string name{};
    std::vector<ArgumentKind> kinds{};
    std::optional<ArgumentValue> default_value{};
    bool required = false;
  };

  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Arg> args{};
};

// Each of these adds everything or, with an Error, nothing. Adding the same again does nothing.
DOPPIO_API void LoadPlugin(const std::filesystem::path& library);
DOPPIO_API void RegisterOperators(void (*register_operators)(Registry&));
// Adds an operator that needs no kernel, or replaces one that this function has added. A Runner or
// a Predictor keeps the definition that it was made with.
DOPPIO_API void DefineOperator(const Schema& schema);

// Sorted.
DOPPIO_API std::vector<std::string> OperatorTypes();
// Where the operator runs without falling back to the CPU.
DOPPIO_API std::vector<DeviceType> OperatorDevices(std::string_view type);
DOPPIO_API OperatorSignature SignatureOf(std::string_view type);
// The operator's reference, in Markdown.
DOPPIO_API std::string DescribeOperator(std::string_view type);

}  // namespace doppio
