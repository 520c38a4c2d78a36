#pragma once

// Tensors to and from Caffe2's messages.

#include <cstdint>
#include <string>

#include "doppio/core/tensor.h"
#include "doppio/proto/doppio.pb.h"

namespace doppio::io {

// The flat positions [begin, end) of a tensor.
struct Chunk {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Of the whole tensor, even if the message holds one chunk. Floats that were stored as bfloat16 are
// float32, as in Caffe2.
TensorSpec SpecOf(const TensorProto& proto);
// Which elements the message holds. Fails unless it has just that many.
Chunk ChunkOf(const TensorProto& proto);
// Writes those elements into `whole`, a contiguous host tensor of SpecOf(proto).
void ReadChunk(const TensorProto& proto, const Tensor& whole);
// Only that chunk of a contiguous tensor is brought to the host.
TensorProto ChunkToProto(const Tensor& whole, Chunk chunk);

// Each of these takes a message that holds a whole tensor.
Tensor FromProto(const TensorProto& proto);
Tensor FromProto(const QTensorProto& proto);
Tensor FromProto(const BlobProto& proto);

TensorProto ToTensorProto(const Tensor& tensor);
QTensorProto ToQTensorProto(const Tensor& tensor);
BlobProto ToBlobProto(const std::string& name, const Tensor& tensor);

}  // namespace doppio::io
