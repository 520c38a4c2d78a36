#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "doppio/core/api.h"
#include "doppio/core/blob.h"
#include "doppio/core/device.h"
#include "doppio/core/op_context.h"

namespace doppio {

// The addresses of one run, all on the kernel's device. Inputs and outputs are contiguous,
// unless the schema allows other Layouts.
struct KernelCall {
  void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  void* scratch = nullptr;       // As reserved; 64-byte aligned, and not kept between runs.
  uint32_t* counters = nullptr;  // As reserved; zero on entry, and to be left zero.
  int32_t* status = nullptr;     // Write a code from DeclareFault here to fail the run.
  CudaStream stream = nullptr;   // A CUDA kernel queues all its work here.
  // What stores each tensor's elements.
  std::span<const DType> input_storage{};
  std::span<const DType> output_storage{};

  // Both fail unless there is such a tensor, and T stores its dtype. T may also be void or
  // std::byte, or a type of the kernel's own that holds whole elements, such as CUDA's float4.
  template <class T>
  const T* input(int index) const {
    Check<T>("input", input_storage, index);
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(int index) const {
    Check<T>("output", output_storage, index);
    return static_cast<T*>(outputs[index]);
  }

 private:
  template <class T>
  static void Check(const char* side, std::span<const DType> storage, int index) {
    Require(static_cast<size_t>(index) < storage.size(), "the kernel asks for ", side, " ", index,
            " of ", storage.size());
    using Element = std::remove_cv_t<T>;
    if constexpr (constexpr std::optional<DType> kStored = detail::StoredBy<Element>();
                  kStored && !kWideUnsignedTypes.contains(*kStored)) {
      Require(*kStored == storage[index], "the kernel takes ", side, " ", index, " for ", *kStored,
              ", but it holds ", storage[index], "; list only the kernel's dtypes in the schema");
    } else if constexpr (!std::is_void_v<Element> && !std::is_same_v<Element, std::byte> &&
                         !std::is_same_v<Element, char>) {
      Require(sizeof(T) % SizeOf(storage[index]) == 0, "the kernel takes ", side, " ", index,
              " for elements of ", sizeof(T), " bytes, but it holds ", storage[index]);
    }
  }
};

// A prepared kernel. It may run on many threads at once (unless its schema is Stateful), and
// neither allocates nor waits for the device: on a GPU it is recorded once and replayed.
using Kernel = std::function<void(const KernelCall&)>;

// What a kernel may ask of the runtime while it is prepared.
class DOPPIO_API KernelResources {
 public:
  virtual ~KernelResources() = default;

  virtual Device device() const = 0;
  // How many OpenMP threads a CPU kernel may use.
  virtual int threads() const = 0;
  virtual void ReserveScratch(size_t bytes) = 0;
  // Words through which the blocks of a GPU kernel learn which of them is the last to finish.
  virtual void ReserveCounters(size_t count) = 0;
};

// An object for each operator of a loaded net, which outlives changes of shape.
class DOPPIO_API StateHolder {
 public:
  virtual ~StateHolder() = default;

  // The first call builds the object from `args`. Use one type an operator.
  template <class T, class... Args>
  std::shared_ptr<T> State(Args&&... args) {
    std::shared_ptr<void>& state = state_slot();
    if (state == nullptr) state = std::make_shared<T>(std::forward<Args>(args)...);
    return std::static_pointer_cast<T>(state);
  }

 private:
  virtual std::shared_ptr<void>& state_slot() = 0;
};

class DOPPIO_API KernelSetup : public OpContext, public KernelResources, public StateHolder {
 public:
  virtual const TensorSpec& output(int index) const = 0;
  virtual const Strides& input_strides(int index) const = 0;
  virtual const Strides& output_strides(int index) const = 0;
  // A power of two, up to 64, that divides the address of every input and output.
  virtual size_t alignment() const = 0;
  virtual Precision precision() const = 0;
  // Returns the code with which the kernel reports `cause` through KernelCall::status.
  virtual int32_t DeclareFault(const std::string& cause) = 0;
  // Names, for Runner::Explain, which of several ways to do the work the kernel has chosen.
  virtual void NoteMethod(const std::string& name) = 0;
};

// Called once for each shape signature.
using PrepareKernel = std::function<Kernel(KernelSetup&)>;

// One run of an operator that sizes its outputs from data, or works on blobs that are not tensors.
// Tensor inputs are contiguous and on device(). The kernel may allocate and wait.
class DOPPIO_API DynamicCall : public OpContext, public StateHolder {
 public:
  virtual Device device() const = 0;
  virtual int threads() const = 0;
  virtual CudaStream stream() const = 0;
  virtual const Blob& input_blob(int index) const = 0;
  virtual void SetOutput(int index, Blob blob) = 0;

  const Tensor& input_tensor(int index) const { return input_blob(index).tensor(); }
  Tensor AllocateOutput(int index, TensorSpec spec) {
    Tensor tensor(std::move(spec), device());
    SetOutput(index, tensor);
    return tensor;
  }
};

using DynamicKernel = std::function<void(DynamicCall&)>;

}  // namespace doppio
