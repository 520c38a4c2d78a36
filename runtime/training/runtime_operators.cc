#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/training/file_operators.h"
#include "doppio/runtime/transforms/gradients/gradient_operator.h"

namespace doppio {

void RegisterRuntimeOperators(Registry& registry) {
  RegisterGradientOperator(registry);
  RegisterFileOperators(registry);
  RegisterReaderOperators(registry);
}

}  // namespace doppio
