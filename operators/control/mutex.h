#pragma once

#include "doppio/core/tensor.h"

namespace doppio {

// A plan keeps counters atomic by itself, so a mutex need be no object, and does not split a net.
// It is an empty tensor whose odd spec tells Save to write it as Caffe2's mutex.
inline TensorSpec MutexSpec() { return {DType::kBool, {0, 0, 0, 0, 0}}; }

}  // namespace doppio
