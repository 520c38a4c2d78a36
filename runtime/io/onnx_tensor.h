#pragma once

#include <filesystem>
#include <optional>

#include "doppio/proto/onnx_file.pb.h"
#include "doppio/runtime/io/onnx_file.h"

namespace doppio::onnx {

// Frees the message's bytes. Without a folder, external data is refused.
TensorDef TakeTensor(onnx_file::Tensor& proto, const std::optional<std::filesystem::path>& folder);

}  // namespace doppio::onnx
