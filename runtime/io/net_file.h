#pragma once

#include <string>

#include "doppio/core/net.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// LoadNet, for a file that is open. Messages call it `name`.
Net ReadNet(InputFile& file, const std::string& name);

}  // namespace doppio::io
