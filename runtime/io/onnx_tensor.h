#pragma once

#include <filesystem>
#include <optional>

#include "doppio/proto/onnx_file.pb.h"
#include "doppio/runtime/io/onnx_file.h"

namespace doppio::onnx {

// Frees the message's bytes. Without the model's path, external data is refused. `raw_data` stands
// for the field of that name.
TensorDef TakeTensor(onnx_file::Tensor& proto, const std::optional<std::filesystem::path>& model,
                     Tensor raw_data = {});

}  // namespace doppio::onnx
