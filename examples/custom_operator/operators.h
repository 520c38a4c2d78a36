#pragma once

#include "doppio/core/registry.h"

void RegisterHuber(doppio::Registry& registry);
void RegisterRowOperators(doppio::Registry& registry);
void RegisterCenter(doppio::Registry& registry);
void RegisterCenterOnCuda(doppio::Registry& registry);
void RegisterCountElements(doppio::Registry& registry);
void RegisterDynamicOperators(doppio::Registry& registry);
void RegisterPadeTanh(doppio::Registry& registry);
