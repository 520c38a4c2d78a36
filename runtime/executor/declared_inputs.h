#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "doppio/runtime/graph/build.h"

namespace doppio {

// Arguments of a net: a net with a CheckTensor for each output, which is never run; and keys and
// values, in turn.
inline constexpr const char* kDeclaredOutputs = "declared_outputs";
inline constexpr const char* kMetadata = "metadata";

// What a net says of its inputs' dtypes and shapes, as an imported ONNX model does.
class DeclaredInputs {
 public:
  // The inputs that are there give their sizes to the dimensions' names.
  DeclaredInputs(const CheckedNet& net, const BlobReader& blobs);

  // It is empty along the axis on which the net joins it to something. `is_guessed` is set if some
  // other size is open, and has been taken to be 1.
  Tensor Zeros(BlobId input, bool& is_guessed) const;

 private:
  const CheckedNet& net_;
  std::map<BlobId, const Operator*> declarations_;
  std::map<BlobId, int64_t> joined_along_;
  std::map<std::string, int64_t> sizes_;
};

}  // namespace doppio
