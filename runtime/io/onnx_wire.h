#pragma once

// An ONNX file's messages. The initializers' bytes, which are most of a file, go straight to
// tensors: as protobuf's strings they would be copied several times.

#include <google/protobuf/arena.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/proto/onnx_file.pb.h"

namespace doppio::onnx {

// As io::ByteSource::Read.
using ReadFunction = std::function<size_t(void* to, size_t bytes)>;

struct Messages {
  onnx_file::Model* model = nullptr;
  std::vector<Tensor> raw_data{};  // For each initializer of its graph: uint8, or undefined.
};

// `size` is the number of bytes, or an upper bound on it.
Messages ParseMessages(ReadFunction read, int size, google::protobuf::Arena& arena);

}  // namespace doppio::onnx
