#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/device.h"
#include "doppio/core/dtype.h"
#include "doppio/core/error.h"
#include "doppio/core/shape.h"

namespace doppio {

// real = scale * (stored - zero point), with one pair for the tensor or one a slice along `axis`.
struct Quantization {
  std::vector<float> scales{};  // Empty unless the dtype is quantized.
  std::vector<int32_t> zero_points{};
  int axis = -1;  // -1 for one pair.

  bool operator==(const Quantization&) const = default;
};

// All that is known of a tensor before it is computed.
struct DOPPIO_API TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape{};
  Quantization quantization{};

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return NumElements(shape); }
  size_t bytes() const { return static_cast<size_t>(size()) * SizeOf(dtype); }
  // Fails if the shape is not valid, or the quantization does not fit the dtype and shape.
  void Validate() const;
  bool operator==(const TensorSpec&) const = default;
};

// Prints "float32[2,3]".
DOPPIO_API std::ostream& operator<<(std::ostream& out, const TensorSpec& spec);

// A handle to strided memory on one device. Copies and views share the memory.
class DOPPIO_API Tensor {
 public:
  // Holds nothing; only defined() may be called.
  Tensor() = default;
  // Allocates contiguous memory, and leaves it uninitialized.
  explicit Tensor(TensorSpec spec, Device device = kCpu);

  template <class T>
  static Tensor From(Shape shape, const std::vector<T>& values) {
    Tensor tensor({DTypeOf<T>(), std::move(shape)});
    Require(std::ssize(values) == tensor.size(), values.size(), " values do not fill the shape ",
            tensor.shape());
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }

  // Wraps the caller's memory without a copy. It must outlive the tensor, unless `owner` keeps it
  // alive. Empty strides mean contiguous. A net that overwrites the blob leaves this memory alone.
  static Tensor Borrow(const void* data, TensorSpec spec, Device device = kCpu,
                       Strides strides = {}, std::shared_ptr<const void> owner = nullptr);

  bool defined() const { return impl_ != nullptr; }
  const TensorSpec& spec() const;
  DType dtype() const { return spec().dtype; }
  const Shape& shape() const { return spec().shape; }
  const Quantization& quantization() const { return spec().quantization; }
  int rank() const { return spec().rank(); }
  int64_t size() const { return spec().size(); }
  size_t bytes() const { return spec().bytes(); }
  const Strides& strides() const;
  Device device() const;
  bool is_contiguous() const;
  bool is_borrowed() const;
  // Whether this is the only handle to memory that Doppio allocated.
  bool is_unique() const;

  // The first element, on device(). T must be the type that stores the dtype.
  void* raw_data() const;
  template <class T>
  T* data() const {
    Require(DTypeOf<T>() == dtype() || DTypeOf<T>() == StorageOf(dtype()), "the tensor holds ",
            dtype(), ", not ", DTypeOf<T>());
    return static_cast<T*>(raw_data());
  }

  // The same memory under another spec of the same element size, from `offset` elements on. Fails
  // if it would reach outside this tensor.
  Tensor View(TensorSpec spec, Strides strides, int64_t offset = 0) const;

  // Each of these returns the tensor itself if there is nothing to do, and otherwise waits.
  Tensor To(Device device) const;
  Tensor Contiguous() const;
  Tensor Cast(DType dtype) const;  // As the Cast operator does.
  // Always a new, contiguous tensor.
  Tensor Clone() const;

  // The elements in row-major order, from any device.
  template <class T>
  std::vector<T> ToVector() const {
    const Tensor host = To(kCpu).Contiguous();
    return std::vector<T>(host.data<T>(), host.data<T>() + host.size());
  }

 private:
  struct Impl;
  const Impl& impl() const;

  std::shared_ptr<const Impl> impl_;
};

// Prints the elements as NumPy would.
DOPPIO_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace doppio
