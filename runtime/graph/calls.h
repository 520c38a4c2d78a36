// Calls of the functions that files define.
#pragma once

#include <vector>

#include "doppio/core/net.h"

namespace doppio {

// Binds a call of a registered function. Fails if a file's function takes a built-in name.
void ResolveCall(Operator& op);

// Whether it calls a function whose body is operators.
bool HasBody(const Operator& op);

// The net with those bodies in place of their calls, for what rewrites operators one by one.
Net WithBodiesWrittenOut(Net net);

}  // namespace doppio
