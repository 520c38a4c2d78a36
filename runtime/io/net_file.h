#pragma once

#include <string>

#include "doppio/core/net.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// In a net's arguments, it holds the init net that came with it.
inline constexpr const char* kOwnInitNet = "init";

// LoadNet, for a file that is open. Messages call it `name`.
Net ReadNet(InputFile& file, const std::string& name);

}  // namespace doppio::io
