#pragma once

#include "doppio/core/registry.h"

// Opens the function that registers the operators of `file`.cc. The build generates the list of
// these functions from its list of files, so a link can drop none of them.
#define DOPPIO_OPERATORS(file, registry) \
  void RegisterOperatorsOf_##file(::doppio::Registry&(registry))

namespace doppio {

void RegisterBuiltinOperators(Registry& registry);

}  // namespace doppio
