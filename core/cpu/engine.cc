#include "doppio/core/cpu/engine.h"

#include "doppio/core/cpu/indexed_copy.h"
#include "doppio/core/cpu/plain_kernel.h"
#include "doppio/core/cpu/staged_kernel.h"

namespace doppio::cpu {

Kernel PrepareLoop(const LoopNest& nest, KernelResources& resources) {
  if (const std::optional<PlainNest> plain = AsPlain(nest)) {
    PlainKernel kernel(*plain, resources.threads(), Traffic::kByItsSize);
    resources.ReserveScratch(kernel.scratch_bytes());
    return kernel;
  }
  if (IndexedCopy::Takes(nest)) return IndexedCopy(nest, resources.threads());
  return PrepareStages(nest, resources);
}

}  // namespace doppio::cpu
