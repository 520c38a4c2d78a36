#include "doppio/core/base/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "doppio/core/base/text.h"

namespace doppio {

void* OpenModule(std::string_view name, std::string_view needs) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&OpenModule), &self);
  const auto path = std::filesystem::path(self.dli_fname)
                        .replace_filename("libdoppio_" + Lowercase(name) + ".so");
  Require(std::filesystem::exists(path), "this build of Doppio has no ", name,
          " module; build it where ", needs, " is installed");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) Fail("the ", name, " module does not load: ", dlerror());
  return module;
}

}  // namespace doppio
