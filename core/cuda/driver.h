#pragma once

// The driver's functions that CUDA 12's runtime does not wrap. The module does not link the driver,
// so that it loads without one.

#include <cuda.h>

#include <string_view>

namespace doppio::cuda {

void* FindInDriver(const char* name);
void Check(CUresult status, std::string_view action);

#define DOPPIO_DRIVER(function)                                                                \
  [] {                                                                                         \
    static auto* const found = reinterpret_cast<decltype(function)*>(FindInDriver(#function)); \
    return found;                                                                              \
  }()

}  // namespace doppio::cuda
