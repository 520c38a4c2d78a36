#pragma once

// The operators that this process knows: the built-in ones, and those added here.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/device.h"

namespace doppio {

class Registry;
struct Net;

// Each of these adds everything or, with an Error, nothing. Adding the same again does nothing.
// A plug-in is a shared library, or a prototxt of functions.
DOPPIO_API void LoadPlugin(const std::filesystem::path& file);
DOPPIO_API void RegisterOperators(void (*register_operators)(Registry&));

// Lets every net call the functions of this one. They replace earlier functions of their names, in
// the nets that are loaded from then on.
DOPPIO_API void RegisterFunctions(const Net& net);

// Sorted.
DOPPIO_API std::vector<std::string> OperatorTypes();
// Where the operator runs without falling back to the CPU.
DOPPIO_API std::vector<DeviceType> OperatorDevices(std::string_view type);
// The operator's reference, in Markdown.
DOPPIO_API std::string DescribeOperator(std::string_view type);

}  // namespace doppio
