#include "doppio/operators/builtin.h"
#include "doppio/operators/control/mutex.h"

namespace doppio {

DOPPIO_OPERATORS(atomic_iter, registry) {
  registry.Add(Schema("CreateMutex")
                   .Doc("Makes a mutex for AtomicIter. The blob itself is an empty tensor.")
                   .Output("mutex")
                   .Expression([](const OpContext&, const Exprs&) {
                     return Exprs{Constant(Tensor(MutexSpec()))};
                   }));
  registry.Add(Schema("AtomicIter")
                   .Doc("Adds one to a counter. Concurrent steps of a plan each get a count of "
                        "their own, and none is lost.")
                   .Input("mutex", kAllTypes, "From CreateMutex.")
                   .Input("iter", {DType::kInt64}, "One element.")
                   .Output("iter")
                   .Expression([](const OpContext& op, const Exprs& in) {
                     Require(op.input(1).size() == 1, "the counter must have one element");
                     return Exprs{in[1] + 1};
                   })
                   .Increments()
                   .Gradient(ZeroGradient));
}

}  // namespace doppio
