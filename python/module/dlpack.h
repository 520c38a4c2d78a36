#pragma once

// Tensors from and to other libraries, by DLPack. All of this needs the GIL.

#include <memory>
#include <optional>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/runtime/graph/bindings.h"
#include "module.h"

namespace doppio::python {

// A caller's CUDA stream.
struct Stream {
  Device gpu{};
  CudaStream handle = nullptr;
  nb::object owner{};  // Keeps it from being destroyed, unless it is only the address.

  bool is_kept() const { return !nb::isinstance<nb::int_>(owner); }
};

// A run that has been queued on a stream, and may not have ended.
struct Queued {
  Stream stream;
  StreamPoint end;
};

// doppio.Tensor.
struct Array {
  Tensor tensor{};
  std::shared_ptr<const Queued> queued{};  // Null once it is known to be computed.

  // The tensor, after a wait if need be.
  const Tensor& Computed() const;
};

// DLPack numbers the default streams as CUDA does, but has no stream 0.
CudaStream StreamFromNumber(intptr_t number);

// Shares the object's memory where it can. The elements are ready for work on `stream` if that is
// given and is of their GPU, and otherwise for any work.
Tensor Import(nb::handle object, const Stream* stream = nullptr);
// Always shares, and so refuses what may not be written.
Tensor ImportToWrite(nb::handle object, const Stream* stream);
NamedTensors ImportAll(const nb::dict& objects, const Stream* stream = nullptr,
                       Tensor (*import)(nb::handle, const Stream*) = Import);

// Both give a quantized tensor's integers, and mark borrowed memory as read-only.
nb::object ToNumpy(const Tensor& on_host);
// A consumer that names no stream orders the work itself.
nb::object ToCapsule(const Array& array, std::optional<CudaStream> consumer, nb::handle max_version,
                     bool is_copy);

// Keeps the tensors' memory from being freed or reused while a stream may still touch it.
void HoldUntil(StreamPoint point, std::vector<Tensor> tensors);
void ReleaseReached();

}  // namespace doppio::python
