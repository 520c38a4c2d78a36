#include "doppio/core/tensor.h"

#include <cmath>
#include <limits>
#include <ostream>
#include <utility>

#include "doppio/core/backend/backend.h"
#include "doppio/core/backend/evaluate.h"
#include "doppio/core/expr.h"
#include "doppio/core/loop/layout.h"

namespace doppio {
namespace {

bool FitsStorage(int32_t zero_point, DType dtype) {
  if (dtype == DType::kQUInt8) return std::in_range<uint8_t>(zero_point);
  return dtype != DType::kQInt8 || std::in_range<int8_t>(zero_point);
}

// Sums of offsets and strides below this cannot overflow, even as bytes.
constexpr double kMaxReach = 0x1p58;

bool StridesFit(const Shape& shape, const Strides& strides) {
  if (strides.size() != shape.size()) return false;
  double reach = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    reach += std::abs(static_cast<double>(strides[d]) * static_cast<double>(shape[d] - 1));
  }
  return reach < kMaxReach;
}

}  // namespace

void TensorSpec::Validate() const {
  NumElements(shape);
  const auto& [scales, zero_points, axis] = quantization;
  if (!kQuantizedTypes.contains(dtype)) {
    Require(quantization == Quantization{}, dtype, " takes no scale or zero point");
    return;
  }
  Require(axis >= -1 && axis < rank(), "the quantization axis ", axis,
          " is out of range for the shape ", shape);
  const int64_t slices = axis < 0 ? 1 : shape[axis];
  Require(std::ssize(scales) == slices && std::ssize(zero_points) == slices, *this, " needs ",
          slices, " of each, but has ", scales.size(), " scales and ", zero_points.size(),
          " zero points");
  for (const float scale : scales) {
    Require(scale > 0 && std::isfinite(scale) && std::isfinite(1 / scale), "the scale ", scale,
            " is not a positive number with a finite inverse");
  }
  for (const int32_t zero_point : zero_points) {
    Require(FitsStorage(zero_point, dtype), "the zero point ", zero_point,
            " is outside the range of ", dtype);
  }
}

std::ostream& operator<<(std::ostream& out, const TensorSpec& spec) {
  return out << StrCat(spec.dtype, spec.shape);
}

struct Tensor::Impl {
  TensorSpec spec;
  Strides strides;
  Device device;
  void* data;
  std::shared_ptr<const void> owner;
  bool borrowed;
};

Tensor::Tensor(TensorSpec spec, Device device) {
  spec.Validate();
  std::shared_ptr<void> memory = Allocate(device, spec.bytes());
  Strides strides = ContiguousStrides(spec.shape);
  void* data = memory.get();
  impl_ = std::make_shared<Impl>(
      Impl{std::move(spec), std::move(strides), device, data, std::move(memory), false});
}

Tensor Tensor::Borrow(const void* data, TensorSpec spec, Device device, Strides strides,
                      std::shared_ptr<const void> owner) {
  spec.Validate();
  if (strides.empty()) strides = ContiguousStrides(spec.shape);
  Require(StridesFit(spec.shape, strides), "the strides ", strides, " do not fit ", spec);
  Require(data != nullptr || spec.size() == 0, "cannot borrow ", spec, " from a null pointer");
  Require(AlignmentOf(data) >= SizeOf(spec.dtype), "cannot borrow ", spec,
          " from an address that is not a multiple of the element size");
  Tensor tensor;
  tensor.impl_ = std::make_shared<Impl>(Impl{std::move(spec), std::move(strides), device,
                                             const_cast<void*>(data), std::move(owner), true});
  return tensor;
}

const TensorSpec& Tensor::spec() const { return impl().spec; }
const Strides& Tensor::strides() const { return impl().strides; }
Device Tensor::device() const { return impl().device; }
void* Tensor::raw_data() const { return impl().data; }
bool Tensor::is_contiguous() const { return IsContiguous(shape(), strides()); }
bool Tensor::is_borrowed() const { return impl().borrowed; }

bool Tensor::is_unique() const {
  if (is_borrowed()) return false;
  // Releasing these copies orders what follows after another thread's last use of the memory.
  const auto [handle, owner] = std::pair(impl_, impl_->owner);
  return handle.use_count() == 2 && owner.use_count() == 2;
}

const Tensor::Impl& Tensor::impl() const {
  Require(defined(), "the tensor is not defined");
  return *impl_;
}

void CheckView(const TensorSpec& spec, const Strides& strides, const TensorView& view) {
  view.spec.Validate();
  Require(
      SizeOf(view.spec.dtype) == SizeOf(spec.dtype) && StridesFit(view.spec.shape, view.strides),
      "cannot view ", spec, " as ", view.spec, " with the strides ", view.strides);
  const Extent whole = ExtentOf(spec.shape, strides);
  const Extent part = ExtentOf(view.spec.shape, view.strides);
  Require(part.size() == 0 ||
              (view.offset >= whole.begin - part.begin && view.offset <= whole.end - part.end),
          "a view as ", view.spec, " with the strides ", view.strides, " from element ",
          view.offset, " reaches outside ", spec);
}

Tensor Tensor::View(TensorSpec spec, Strides strides, int64_t offset) const {
  if (spec.size() == 0) offset = 0;
  if (strides.empty()) strides = ContiguousStrides(spec.shape);
  CheckView(impl().spec, impl().strides, {spec, strides, offset});
  void* data = static_cast<std::byte*>(raw_data()) + offset * static_cast<int64_t>(SizeOf(dtype()));
  Tensor view;
  view.impl_ = std::make_shared<Impl>(
      Impl{std::move(spec), std::move(strides), device(), data, impl_->owner, is_borrowed()});
  return view;
}

Tensor Tensor::To(Device device) const {
  if (this->device() == device) return *this;
  const Tensor source = Contiguous();
  Tensor copy(spec(), device);
  if (size() == 0) return copy;
  CopyBetweenDevices(copy.raw_data(), device, source.raw_data(), this->device(), bytes(), nullptr);
  if (!device.is_cpu()) GetGpu(device.index).Wait(nullptr);
  return copy;
}

Tensor Tensor::Contiguous() const { return is_contiguous() ? *this : Clone(); }

Tensor Tensor::Cast(DType dtype) const {
  return dtype == this->dtype() ? *this : Evaluate(doppio::Cast(Constant(*this), dtype), device());
}

Tensor Tensor::Clone() const {
  Tensor copy(spec(), device());
  CopyElements(*this, copy);
  return copy;
}

}  // namespace doppio
