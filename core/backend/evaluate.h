#pragma once

// Work outside a net's run: it is compiled, run once and waited for.

#include <vector>

#include "doppio/core/backend/resources.h"
#include "doppio/core/expr.h"
#include "doppio/core/loop/loop.h"
#include "doppio/core/tensor.h"

namespace doppio {

// The tensors are on one device. Both return the status word.
int32_t RunKernel(const Kernel& kernel, const Reservations& reserved,
                  const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);
int32_t RunLoop(const Loop& loop, const std::vector<Tensor>& inputs,
                const std::vector<Tensor>& outputs);

// Between tensors of one spec on one device.
void CopyElements(const Tensor& from, const Tensor& to);

// An expression over constants. The result may be one of them.
Tensor Evaluate(const Expr& expression, Device device);

}  // namespace doppio
