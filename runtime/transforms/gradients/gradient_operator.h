#pragma once

#include "doppio/core/registry.h"

namespace doppio {

// It looks up other schemas, so it belongs to the runtime.
void RegisterGradientOperator(Registry& registry);

}  // namespace doppio
