#include "operators.h"

void RegisterMyOperators(doppio::Registry& registry) {
  RegisterHuber(registry);
  RegisterRowOperators(registry);
  RegisterCenter(registry);
  RegisterCountElements(registry);
  RegisterDynamicOperators(registry);
  RegisterPadeTanh(registry);
#ifdef WITH_CUDA
  RegisterCenterOnCuda(registry);
#endif
}

DOPPIO_PLUGIN(RegisterMyOperators)
