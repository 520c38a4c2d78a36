#pragma once

namespace doppio::test {

// Adds operators, named Test..., that reach the runtime's ways of running other than expressions.
void RegisterTestOperators();

}  // namespace doppio::test
