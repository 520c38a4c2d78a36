// A plug-in with the fault that PLUGIN_FAULT names. It registers sound things before the fault, so
// that a test can see whether they are taken back.

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "doppio/core/registry.h"

namespace doppio {
namespace {

std::string Fault() {
  const char* fault = std::getenv("PLUGIN_FAULT");
  return fault != nullptr ? fault : "";
}

Schema Doubling(const std::string& type) {
  return Schema(type).Input("X").Output("Y").Pointwise(
      [](const OpContext&, const Exprs& in) { return Exprs{in[0] * 2}; });
}

Kernel PrepareMark(KernelSetup&) {
  return [](const KernelCall& call) { *call.output<float>(0) = 42; };
}

void Register(Registry& registry) {
  registry.Add(Doubling("Twice"));
  registry.AddKernel("Abs", DeviceType::kCpu, PrepareMark, "MARK");

  const std::string fault = Fault();
  if (fault == "built-in name") registry.Add(Doubling("Add"));
  if (fault == "name twice") registry.Add(Doubling("Twice"));
  if (fault == "bad name") registry.Add(Doubling("two words"));
  if (fault == "no definition") registry.Add(Schema("Hollow"));
  if (fault == "no schema") registry.AddKernel("Reluu", DeviceType::kCpu, PrepareMark);
  if (fault == "default kernel") registry.AddKernel("Relu", DeviceType::kCpu, PrepareMark);
  if (fault == "engine twice") registry.AddKernel("Abs", DeviceType::kCpu, PrepareMark, "MARK");
  if (fault == "empty kernel") registry.AddKernel("Abs", DeviceType::kCuda, nullptr, "MARK");
  if (fault == "exception") throw std::runtime_error("no licence file");
  if (fault == "odd exception") throw 7;
}

}  // namespace
}  // namespace doppio

extern "C" DOPPIO_API const doppio::Plugin* doppio_plugin() {
  static doppio::Plugin plugin;
  plugin = {doppio::Fault() == "version" ? 999 : doppio::kPluginInterfaceVersion, doppio::Register};
  return &plugin;
}
