#pragma once

// cuBLASLt and cuDNN take long to load, so they are opened when a problem first needs them.

#include <dlfcn.h>

#include "doppio/core/error.h"

namespace doppio::cuda {

inline void* OpenLibrary(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) Fail(dlerror(), "; install it, or add its folder to LD_LIBRARY_PATH");
  return library;
}

inline void* FindFunction(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) Fail(dlerror(), "; the library is too old");
  return function;
}

}  // namespace doppio::cuda

// The function of this name in an open library, with the type that its header declares.
#define DOPPIO_IMPORT(library, function)                                                         \
  [] {                                                                                           \
    static auto* const imported =                                                                \
        reinterpret_cast<decltype(function)*>(::doppio::cuda::FindFunction(library, #function)); \
    return imported;                                                                             \
  }()
