#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "doppio/core/api.h"
#include "doppio/core/net.h"

namespace doppio {

// A net, and the init net that writes its weights: run that once, first. An imported net's
// external inputs are the model's inputs in order, and then the weights.
struct Model {
  Net init_net{};
  Net net{};
};

// An ONNX file, with its external data if it has any. docs/onnx.md lists what is supported.
DOPPIO_API Model LoadOnnx(const std::filesystem::path& file);
// The same from memory, where external data is refused. Messages call it `name`.
DOPPIO_API Model ParseOnnx(std::string_view bytes, const std::string& name = "");

// An ONNX file or a NetDef, whatever the file's name. A NetDef comes with an empty init net.
DOPPIO_API Model LoadModel(const std::filesystem::path& file);

}  // namespace doppio
