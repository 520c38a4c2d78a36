#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <array>
#include <bit>
#include <deque>
#include <numeric>
#include <utility>

#include "gil.h"

#include "doppio/core/base/text.h"
#include "doppio/core/loop/layout.h"

namespace doppio::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

constexpr intptr_t kLegacyStream = 1;

// How a DLManagedTensorVersioned begins. nanobind neither checks its version nor knows of copies.
struct CapsuleHead {
  static constexpr uint64_t kIsCopied = 2;

  uint32_t major_version;
  uint32_t minor_version;
  void* context;
  void* deleter;
  uint64_t flags;
};

// Null before DLPack 1.0.
CapsuleHead* HeadOf(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  return static_cast<CapsuleHead*>(PyCapsule_GetPointer(capsule.ptr(), kName));
}

Code CodeOf(DType dtype) {
  if (dtype == DType::kBool) return Code::Bool;
  if (dtype == DType::kBFloat16) return Code::Bfloat;
  if (kFloatTypes.contains(dtype)) return Code::Float;
  return dtype == DType::kUInt8 || dtype == DType::kUInt16 || kWideUnsignedTypes.contains(dtype)
             ? Code::UInt
             : Code::Int;
}

nb::dlpack::dtype DlpackType(DType dtype) {
  return {static_cast<uint8_t>(CodeOf(Unquantized(dtype))), static_cast<uint8_t>(8 * SizeOf(dtype)),
          1};
}

DType DTypeOfDlpack(nb::dlpack::dtype type) {
  static const std::vector<DType> kKnown = kUnquantizedTypes.members();
  for (const DType dtype : kKnown) {
    if (DlpackType(dtype) == type) return dtype;
  }
  constexpr std::array kFamilies = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  Fail("its dtype is ", type.code < kFamilies.size() ? kFamilies[type.code] : "float",
       int{type.bits}, "; convert it to one of ", kUnquantizedTypes);
}

Device DeviceOfDlpack(int type, int index) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return kCpu;
  Require(type == nb::device::cuda::value || type == nb::device::cuda_managed::value,
          "it is on a device of DLPack's type ", type, "; move it to the CPU or a CUDA GPU");
  return {DeviceType::kCuda, index};
}

// Kernels read elements only at multiples of their size, so these are copied as bytes.
Tensor Realigned(const void* data, const TensorSpec& spec, Device device, Strides strides) {
  const auto size = static_cast<int64_t>(SizeOf(spec.dtype));
  TensorSpec bytes = {DType::kUInt8, spec.shape};
  bytes.shape.push_back(size);
  for (int64_t& stride : strides) stride *= size;
  strides.push_back(1);
  const auto copy = std::make_shared<Tensor>(Tensor::Borrow(data, bytes, device, strides).Clone());
  return Tensor::Borrow(copy->raw_data(), spec, device, {}, copy);
}

// NumPy takes any byte but zero for true, and kernels only 1.
Tensor WithPlainBools(const Tensor& tensor) {
  if (tensor.dtype() != DType::kBool || !tensor.device().is_cpu() || tensor.size() == 0)
    return tensor;
  const Extent extent = ExtentOf(tensor.shape(), tensor.strides());
  const auto* first = static_cast<const uint8_t*>(tensor.raw_data());
  if (std::reduce(first + extent.begin, first + extent.end, uint8_t{0}, std::bit_or<uint8_t>()) <=
      1)
    return tensor;
  return tensor.View({DType::kUInt8, tensor.shape()}, tensor.strides()).Cast(DType::kBool);
}

template <class Ndarray>
Tensor Borrow(Ndarray array) {
  const Device device = DeviceOfDlpack(array.device_type(), array.device_id());
  TensorSpec spec = {DTypeOfDlpack(array.dtype()),
                     {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  if (spec.size() == 0) return Tensor(std::move(spec), device);
  Strides strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
  // CuPy divides a negative stride in bytes by the element's size as if it had no sign.
  const size_t size = SizeOf(spec.dtype);
  for (int64_t& stride : strides) stride = static_cast<int64_t>(stride * size) / int64_t(size);
  const void* data = array.data();
  if (Ndarray::ReadOnly && reinterpret_cast<uintptr_t>(data) % size != 0) {
    if (!device.is_cpu()) WaitForGpu(device);
    return Realigned(data, spec, device, std::move(strides));
  }
  // Libraries differ on the stride of a dimension of size 1, which must not cost another plan.
  if (IsContiguous(spec.shape, strides)) strides.clear();
  return Tensor::Borrow(data, std::move(spec), device, std::move(strides),
                        std::make_shared<Ndarray>(std::move(array)));
}

PyTypeObject* NumpyArrayType() {
  static nb::handle type;  // Not an initializer, whose lock would be held while the GIL is not.
  if (!type) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

bool IsNumpyArray(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), NumpyArrayType()) != 0;
}

bool IsMasked(nb::handle object) {
  return Py_TYPE(object.ptr()) != NumpyArrayType() && nb::hasattr(object, "fill_value") &&
         nb::cast<bool>(nb::module_::import_("numpy.ma").attr("is_masked")(object));
}

nb::object CapsuleOf(nb::handle object, const Stream* stream) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(object.attr("__dlpack_device__")());
  const Device device = DeviceOfDlpack(type, index);
  const bool is_on_stream = stream != nullptr && stream->gpu == device;
  CudaStream ordered = is_on_stream ? stream->handle : StreamFromNumber(kLegacyStream);
  const nb::object number =
      device.is_cpu() ? nb::none() : nb::cast(std::bit_cast<intptr_t>(ordered));
  const nb::object dlpack = object.attr("__dlpack__");
  // PyTorch hands over only a tensor of the current GPU.
  const std::shared_ptr<void> current = device.is_cpu() ? nullptr : WhileCurrent(device);
  nb::object capsule;
  try {
    capsule = dlpack("stream"_a = number, "max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = dlpack("stream"_a = number);  // A producer from before DLPack 1.0.
  }
  if (!device.is_cpu() && !is_on_stream) WithoutGil([&] { StreamPoint(device, ordered).Wait(); });
  return capsule;
}

const Tensor& ReadyFor(const Array& array, const Stream* stream) {
  if (array.queued == nullptr || stream == nullptr || stream->gpu != array.tensor.device()) {
    return array.Computed();
  }
  array.queued->end.HoldBack(stream->handle);
  return array.tensor;
}

// Undefined unless the object is an array that DLPack can describe.
template <class Ndarray>
Tensor Share(nb::handle object, const Stream* stream) {
  nb::object source = nb::borrow(object);
  if (!IsNumpyArray(object)) {
    if (!nb::hasattr(object, "__dlpack_device__")) return {};
    source = CapsuleOf(object, stream);
    if (const CapsuleHead* head = HeadOf(source)) {
      Require(head->major_version == 1, "it comes as DLPack ", head->major_version,
              ", and Doppio reads DLPack 1; convert it to a NumPy array");
      if (!Ndarray::ReadOnly && (head->flags & CapsuleHead::kIsCopied) != 0) return {};
    }
  }
  Ndarray array;
  return nb::try_cast(source, array, false) ? Borrow(std::move(array)) : Tensor();
}

// Memory that another library holds. When that lets go, its stream may not be through yet.
struct Loan {
  Array array;
  std::optional<CudaStream> consumer{};

  void End() const {
    const Device device = array.tensor.device();
    if (device.is_cpu() || array.tensor.is_unique()) return;  // Freeing it waits by itself.
    // Any other stream may have been destroyed.
    if (consumer == StreamFromNumber(kLegacyStream) ||
        (array.queued != nullptr && consumer == array.queued->stream.handle &&
         array.queued->stream.is_kept())) {
      HoldUntil({device, *consumer}, {array.tensor});
    } else {
      WaitForGpu(device);
    }
  }
};

void EndLoan(void* pointer) noexcept {
  const std::unique_ptr<Loan> loan(static_cast<Loan*>(pointer));
  try {
    loan->End();
  } catch (const Error&) {
    return;  // The GPU has failed or the process is ending, so nothing runs there.
  }
}

template <class Framework>
nb::object Lend(const Loan& loan) {
  const Tensor& tensor = loan.array.tensor;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Loan(loan), EndLoan);
  const int device = tensor.device().is_cpu() ? nb::device::cpu::value : nb::device::cuda::value;
  const auto wrap = [&]<class... Access>(Access... /*access*/) -> nb::object {
    return nb::ndarray<Framework, Access...>(tensor.raw_data(), shape.size(), shape.data(), owner,
                                             tensor.strides().data(), DlpackType(tensor.dtype()),
                                             device, tensor.device().index)
        .cast(nb::rv_policy::reference);
  };
  return tensor.is_borrowed() ? wrap(nb::ro()) : wrap();
}

// Never destroyed: by then the interpreter and CUDA are gone.
auto& held = *new std::deque<std::pair<StreamPoint, std::vector<Tensor>>>;

}  // namespace

const Tensor& Array::Computed() const {
  if (queued != nullptr) WithoutGil([&] { queued->end.Wait(); });
  return tensor;
}

CudaStream StreamFromNumber(intptr_t number) {
  return std::bit_cast<CudaStream>(number == 0 ? kLegacyStream : number);
}

Tensor Import(nb::handle object, const Stream* stream) {
  if (nb::isinstance<Array>(object)) return ReadyFor(nb::cast<const Array&>(object), stream);
  const Call call;
  Require(!IsMasked(object), "it is a masked array, whose mask would be lost; use its filled()");
  if (const Tensor shared = Share<nb::ndarray<nb::ro>>(object, stream); shared.defined())
    return WithPlainBools(shared);
  const nb::object converted = nb::module_::import_("doppio._arrays").attr("convert")(object);
  if (nb::isinstance<nb::str>(converted)) Fail(nb::cast<std::string>(converted));
  return Import(converted, stream);
}

Tensor ImportToWrite(nb::handle object, const Stream* stream) {
  const Call call;
  const bool is_ours =
      nb::isinstance<Array>(object) && !nb::cast<const Array&>(object).tensor.is_borrowed();
  Tensor tensor = is_ours ? Import(object, stream) : Share<nb::ndarray<>>(object, stream);
  Require(tensor.defined(), "it must be an array that may be written, in the machine's byte order");
  return tensor;
}

NamedTensors ImportAll(const nb::dict& objects, const Stream* stream,
                       Tensor (*import)(nb::handle, const Stream*)) {
  NamedTensors tensors;
  for (const auto [key, value] : objects) {
    std::string name;
    if (!nb::try_cast(key, name)) throw nb::type_error("the name of a blob must be a str");
    try {
      tensors[name] = import(nb::borrow(value), stream);
    } catch (const Error& error) {
      Fail("the array for ", Quoted(name), ": ", error.what());
    }
  }
  return tensors;
}

nb::object ToNumpy(const Tensor& on_host) { return Lend<nb::numpy>({{on_host}}); }

nb::object ToCapsule(const Array& array, std::optional<CudaStream> consumer, nb::handle max_version,
                     bool is_copy) {
  if (array.queued != nullptr && consumer) array.queued->end.HoldBack(*consumer);
  nb::object capsule =
      Lend<nb::array_api>({array, consumer}).attr("__dlpack__")("max_version"_a = max_version);
  CapsuleHead* head = HeadOf(capsule);
  if (head != nullptr && is_copy) head->flags |= CapsuleHead::kIsCopied;
  return capsule;
}

void HoldUntil(StreamPoint point, std::vector<Tensor> tensors) {
  held.emplace_back(std::move(point), std::move(tensors));
}

void ReleaseReached() {
  while (!held.empty() && held.front().first.IsReached()) {
    // Releasing a tensor can run Python code, which can come back here.
    const auto reached = std::move(held.front());
    held.pop_front();
  }
}

}  // namespace doppio::python
