#pragma once

// The one header that an operator's author includes.

#include <string>
#include <utility>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/backward.h"
#include "doppio/core/kernel.h"
#include "doppio/core/schema.h"

namespace doppio {

// Collects schemas and kernels, which the runtime then takes all together or not at all.
class Registry {
 public:
  struct KernelEntry {
    std::string type{};
    DeviceType device = DeviceType::kCpu;
    std::string engine{};  // Empty for the default.
    PrepareKernel prepare{};
    DynamicKernel dynamic{};
  };

  void Add(Schema schema) { schemas_.push_back(std::move(schema)); }
  // The schema may be a built-in one or another plug-in's.
  void AddKernel(std::string type, DeviceType device, PrepareKernel prepare,
                 std::string engine = "") {
    kernels_.push_back({std::move(type), device, std::move(engine), std::move(prepare), nullptr});
  }
  void AddDynamicKernel(std::string type, DeviceType device, DynamicKernel kernel,
                        std::string engine = "") {
    kernels_.push_back({std::move(type), device, std::move(engine), nullptr, std::move(kernel)});
  }

  const std::vector<Schema>& schemas() const { return schemas_; }
  const std::vector<KernelEntry>& kernels() const { return kernels_; }

 private:
  std::vector<Schema> schemas_;
  std::vector<KernelEntry> kernels_;
};

// Rises whenever a compiled plug-in must be rebuilt.
inline constexpr int kPluginInterfaceVersion = 2;

struct Plugin {
  int interface_version;
  void (*register_operators)(Registry&);
};

}  // namespace doppio

// The entry point of a plug-in: `function` is a `void(doppio::Registry&)`. The symbol is weak, so
// that the sources of several plug-ins can also be linked into one program.
#define DOPPIO_PLUGIN(function)                                                        \
  extern "C" DOPPIO_API __attribute__((weak)) const doppio::Plugin* doppio_plugin() {  \
    static const doppio::Plugin kPlugin = {doppio::kPluginInterfaceVersion, function}; \
    return &kPlugin;                                                                   \
  }
