#pragma once

#include <string_view>

namespace doppio {

// Loads a module that lies beside the library, such as libdoppio_cuda.so. Messages call it the
// `name` module, and say that building it takes `needs`.
void* OpenModule(std::string_view name, std::string_view needs);

}  // namespace doppio
