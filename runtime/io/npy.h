#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "doppio/core/tensor.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// Reads straight into the tensor. An array in Fortran order becomes a strided view.
Tensor ReadNpy(ByteSource& source);

// A tensor as the bytes of an npy file, a piece at a time, so that one that is strided or on a GPU
// is never copied whole. A quantized tensor gives its integers, and bfloat16 gives float32.
class NpyEncoder {
 public:
  explicit NpyEncoder(const Tensor& tensor);

  uint64_t total_bytes() const;
  // Valid until the next call. Empty at the end.
  std::string_view Next();

 private:
  Tensor NextElements() const;

  Tensor tensor_;
  DType file_dtype_;
  std::string header_;
  bool header_sent_ = false;
  int64_t elements_sent_ = 0;
  Tensor piece_;
};

}  // namespace doppio::io
