#pragma once

#include <string>

#include "doppio/operators/builtin.h"

namespace doppio {

// Declares a reduction's inputs and output, and the arguments that say what it reduces.
Schema WithReducedAxes(Schema schema, DTypeSet dtypes);
// In rising order, each once.
Ints ReducedAxes(const OpContext& op);
// The shape of the result.
Shape ReducedShape(const OpContext& op);

}  // namespace doppio
