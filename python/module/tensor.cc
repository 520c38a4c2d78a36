// doppio.Tensor.

#include <nanobind/ndarray.h>

#include <algorithm>

#include "dlpack.h"
#include "gil.h"

namespace doppio::python {
namespace {

using namespace nb::literals;
using Pair = std::pair<int, int>;
template <class T>
using OneOrMany = std::variant<T, std::vector<T>>;

template <class T>
std::vector<T> Listed(const OneOrMany<T>& values, size_t count) {
  return std::holds_alternative<T>(values) ? std::vector<T>(count, std::get<T>(values))
                                           : std::get<std::vector<T>>(values);
}

template <class T>
std::optional<OneOrMany<T>> Unlisted(const Array& array, std::vector<T> Quantization::* member) {
  const Quantization& quantization = array.tensor.quantization();
  if (!kQuantizedTypes.contains(array.tensor.dtype())) return std::nullopt;
  if (quantization.axis < 0) return (quantization.*member)[0];
  return quantization.*member;
}

DType Parsed(nb::handle given) {
  const auto name =
      nb::cast<std::string>(nb::module_::import_("doppio._arrays").attr("dtype_name")(given));
  const std::optional<DType> dtype = ParseDType(name);
  Require(dtype.has_value(), "there is no dtype \"", name, "\"; there are ", kAllTypes);
  return *dtype;
}

Tensor Quantized(const Tensor& integers, const OneOrMany<float>& scale,
                 const OneOrMany<int32_t>& zero_point, std::optional<int> axis) {
  const std::vector<DType> dtypes = kQuantizedTypes.members();
  const auto dtype = std::ranges::find(dtypes, integers.dtype(), StorageOf);
  Require(dtype != dtypes.end(), "a scale is for uint8, int8 or int32, not for ", integers.dtype());
  Quantization quantization = {.axis = axis ? CanonicalAxis(*axis, integers.rank()) : -1};
  const size_t slices = axis ? integers.shape()[quantization.axis] : 1;
  quantization.scales = Listed(scale, slices);
  quantization.zero_points = Listed(zero_point, slices);
  return integers.View({*dtype, integers.shape(), quantization}, integers.strides());
}

void Construct(Array* self, nb::handle data, const std::optional<OneOrMany<float>>& scale,
               const OneOrMany<int32_t>& zero_point, std::optional<int> axis) {
  Require(scale || (!axis && zero_point == OneOrMany<int32_t>(0)),
          "`zero_point` and `axis` need a `scale`");
  const Tensor tensor = Import(data);
  new (self) Array{scale ? Quantized(tensor, *scale, zero_point, axis) : tensor};
}

template <class Function>
Array Derive(const Array& array, const Function& function) {
  const Tensor& tensor = array.Computed();
  return {WithoutGil([&] { return function(tensor); })};
}

bool NumpyShares(const Tensor& tensor) {
  return tensor.device().is_cpu() && tensor.dtype() != DType::kBFloat16;
}

nb::object Numpy(const Array& array) {
  if (NumpyShares(array.tensor)) return ToNumpy(array.tensor);
  const auto copy = [](const Tensor& tensor) {
    return tensor.dtype() == DType::kBFloat16 ? tensor.To(kCpu).Cast(DType::kFloat32)
                                              : tensor.To(kCpu);
  };
  return ToNumpy(Derive(array, copy).tensor);
}

nb::object AsArray(const Array& array, nb::handle dtype, std::optional<bool> copy) {
  if (copy == false && !NumpyShares(array.tensor)) {
    throw nb::value_error("NumPy needs a copy of a tensor that is bfloat16 or on a GPU");
  }
  const nb::object numpy = nb::module_::import_("numpy");
  return copy ? numpy.attr("array")(Numpy(array), dtype, "copy"_a = *copy)
              : numpy.attr("asarray")(Numpy(array), dtype);
}

Pair DlpackDevice(const Array& array) {
  const Device device = array.tensor.device();
  return {device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, device.index};
}

nb::object Dlpack(Array array, std::optional<intptr_t> stream, std::optional<Pair> max_version,
                  std::optional<Pair> device, std::optional<bool> copy) {
  constexpr intptr_t kNoStream = -1;
  const bool moves = device && *device != DlpackDevice(array);
  if (moves && device->first != nb::device::cpu::value) {
    throw nb::buffer_error("DLPack can move a tensor only to the CPU; use Tensor.to");
  }
  const bool cannot_mark = array.tensor.is_borrowed() && (!max_version || max_version->first < 1);
  const bool copies = moves || cannot_mark || copy == true;
  if (copies) {
    if (copy == false) {
      throw nb::buffer_error(moves ? "another device needs a copy"
                                   : "read-only memory needs DLPack 1.0, or a copy");
    }
    array = Derive(array, [&](const Tensor& from) { return moves ? from.To(kCpu) : from.Clone(); });
  }
  std::optional<CudaStream> consumer;
  if (stream != kNoStream) consumer = StreamFromNumber(stream.value_or(0));
  return ToCapsule(array, consumer, nb::cast(max_version), copies);
}

std::string Show(const Array& array) {
  const Tensor& tensor = array.Computed();
  return WithoutGil([&] {
    return StrCat("doppio.Tensor ", tensor.spec(), " on ", tensor.device(), '\n', tensor);
  });
}

void BindProperties(nb::class_<Array>& type) {
  type.def_prop_ro("shape", [](const Array& array) {
    return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(array.tensor.shape())));
  });
  type.def_prop_ro(
      "dtype", [](const Array& array) { return Name(array.tensor.dtype()); },
      "NumPy's name where it has one, else PyTorch's.");
  type.def_prop_ro("device", [](const Array& array) { return StrCat(array.tensor.device()); });
  type.def_prop_ro("scale",
                   [](const Array& array) { return Unlisted(array, &Quantization::scales); });
  type.def_prop_ro("zero_point",
                   [](const Array& array) { return Unlisted(array, &Quantization::zero_points); });
  type.def_prop_ro("axis", [](const Array& array) {
    const int axis = array.tensor.quantization().axis;
    return axis < 0 ? std::nullopt : std::optional(axis);
  });
}

void BindConversions(nb::class_<Array>& type) {
  type.def("numpy", Numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "The same memory, but a copy from a GPU, and a float32 copy of bfloat16.");
  type.def(
      "to",
      [](const Array& array, nb::handle name) {
        const Device device = ParseDevice(nb::str(name).c_str());
        return Derive(array, [&](const Tensor& tensor) { return tensor.To(device); });
      },
      "device"_a, "The tensor on 'cpu', 'cuda' or 'cuda:N'.");
  type.def(
      "astype",
      [](const Array& array, nb::handle name) {
        const DType dtype = Parsed(name);
        return Derive(array, [&](const Tensor& tensor) { return tensor.Cast(dtype); });
      },
      "dtype"_a, "The tensor as the Cast operator converts it.");
  type.def("_view", [](const Array& array, nb::handle name) {
    const Tensor& bits = array.Computed();
    return Array{bits.View({Parsed(name), bits.shape()}, bits.strides())};
  });
  type.def("__float__",
           [](const Array& array) { return double{nb::float_(Numpy(array).attr("item")())}; });
  type.def("__int__", [](const Array& array) { return nb::int_(Numpy(array).attr("item")()); });
  type.def("__bool__", [](const Array& array) { return bool{nb::bool_(Numpy(array))}; });
  type.def("__array__", AsArray, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: object = None, copy: bool | None = None) -> "
                   "numpy.typing.NDArray[typing.Any]"));
  type.def("__dlpack__", Dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none());
  type.def("__dlpack_device__", DlpackDevice);
}

}  // namespace

void BindTensor(nb::module_& module) {
  nb::class_<Array> type(module, "Tensor",
                         "Memory on one device, which NumPy, PyTorch and others share by DLPack.");
  type.def("__init__", Construct, "data"_a, nb::kw_only(), "scale"_a = nb::none(),
           "zero_point"_a = 0, "axis"_a = nb::none(),
           "Shares an array's memory, and never writes to it. With a scale, its integers stand for "
           "`scale * (data - zero_point)`, with one pair for each slice along `axis` if that is "
           "given.");
  type.def("__repr__", Show);
  BindProperties(type);
  BindConversions(type);
}

}  // namespace doppio::python
