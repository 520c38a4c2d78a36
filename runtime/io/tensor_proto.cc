#include "doppio/runtime/io/tensor_proto.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "doppio/runtime/io/exact_int.h"
#include "doppio/runtime/io/message.h"

namespace doppio::io {
namespace {

template <class T>
using Repeated = google::protobuf::RepeatedField<T>;

TensorProto::DataType DataTypeOf(DType dtype) {
  Require(!kWideUnsignedTypes.contains(dtype), "Caffe2's format has no ", dtype,
          "; Cast it to int64, or save an .npz");
  switch (StorageOf(dtype)) {
    case DType::kBool: return TensorProto::BOOL;
    case DType::kUInt8: return TensorProto::UINT8;
    case DType::kInt8: return TensorProto::INT8;
    case DType::kUInt16: return TensorProto::UINT16;
    case DType::kInt16: return TensorProto::INT16;
    case DType::kInt32: return TensorProto::INT32;
    case DType::kInt64: return TensorProto::INT64;
    case DType::kFloat16: return TensorProto::FLOAT16;
    case DType::kFloat64: return TensorProto::DOUBLE;
    default: return TensorProto::FLOAT;
  }
}

// The C++ type by whose value an element is written; a half-precision one is written as its bits.
template <class T>
using Stored = std::conditional_t<std::is_arithmetic_v<T>, T, uint16_t>;

template <class From>
void CopyElements(const Repeated<From>& values, DType dtype, void* to) {
  VisitDType(dtype, [&]<class T>(T) {
    std::ranges::transform(values, static_cast<Stored<T>*>(to), [](From value) {
      const auto element = static_cast<Stored<T>>(value);
      if constexpr (std::is_integral_v<From> && !std::is_same_v<T, bool>) {
        if (std::cmp_not_equal(
                static_cast<std::conditional_t<std::is_integral_v<Stored<T>>, Stored<T>, int64_t>>(
                    element),
                value))
          Fail("the value ", value, " does not fit ", DTypeOf<T>());
      }
      return element;
    });
  });
}

template <class To>
void AppendElements(const Tensor& host, Repeated<To>& values) {
  VisitDType(host.dtype(), [&]<class T>(T) {
    const auto* elements = static_cast<const Stored<T>*>(host.raw_data());
    values.Add(elements, elements + host.size());
  });
}

// Calls `function` with the list that holds elements of this dtype.
template <class Function>
decltype(auto) VisitValues(const TensorProto& proto, DType dtype, const Function& function) {
  if (dtype == DType::kFloat32) return function(proto.float_data());
  if (dtype == DType::kFloat64) return function(proto.double_data());
  if (dtype == DType::kInt64) return function(proto.int64_data());
  return function(proto.int32_data());
}

bool HoldsBFloat16(const TensorProto& proto) {
  return proto.data_format() == TensorProto::FMT_BFLOAT16;
}

void WidenBFloat16(std::string_view halves, char* floats) {
  for (size_t i = 0; i < halves.size(); i += 2) {
    std::memset(floats + 2 * i, 0, 2);
    std::memcpy(floats + 2 * i + 2, halves.data() + i, 2);
  }
}

// A message cannot hold more, as each element takes a byte at least.
void RequireFitsMessage(int64_t elements) {
  Require(elements <= kMaxMessageBytes, elements,
          " elements do not fit in protobuf's limit of 2 GiB; save them as npy or npz");
}

DType QuantizedDTypeOf(const QTensorProto& proto) {
  switch (proto.data_type()) {
    case TensorProto::UINT8: return DType::kQUInt8;
    case TensorProto::INT8: return DType::kQInt8;
    case TensorProto::INT32: return DType::kQInt32;
    default:
      Fail("a quantized tensor is UINT8, INT8 or INT32, not ",
           TensorProto::DataType_Name(proto.data_type()));
  }
}

Quantization QuantizationOf(const QTensorProto& proto) {
  if (!proto.is_multiparam()) {
    return {{static_cast<float>(proto.scale())}, {ExactInt32(proto.bias(), "the bias")}};
  }
  Quantization quantization = {.scales = {proto.scales().begin(), proto.scales().end()},
                               .axis = CanonicalAxis(proto.axis(), proto.dims_size())};
  for (const double bias : proto.biases()) {
    quantization.zero_points.push_back(ExactInt32(bias, "a bias"));
  }
  return quantization;
}

}  // namespace

TensorSpec SpecOf(const TensorProto& proto) {
  const std::optional<DType> dtype = DTypeFromNumber(proto.data_type());
  Require(dtype.has_value(), "tensors of type ", TensorProto::DataType_Name(proto.data_type()),
          " are not supported");
  Require(proto.data_format() == TensorProto::FMT_PROTOBUF ||
              (HoldsBFloat16(proto) && dtype == DType::kFloat32),
          "data_format ", proto.data_format(), " is not known for ", *dtype);
  TensorSpec spec = {*dtype, {proto.dims().begin(), proto.dims().end()}};
  spec.Validate();
  return spec;
}

Chunk ChunkOf(const TensorProto& proto) {
  const TensorSpec spec = SpecOf(proto);
  Chunk chunk = {0, spec.size()};
  if (proto.has_segment()) chunk = {proto.segment().begin(), proto.segment().end()};
  Require(0 <= chunk.begin && chunk.begin <= chunk.end && chunk.end <= spec.size(), "the segment [",
          chunk.begin, ", ", chunk.end, ") lies outside ", spec);

  const auto require_count = [&](size_t count, size_t per_element, const char* unit) {
    Require(count == chunk.size() * per_element, spec, " needs ", chunk.size() * per_element, " ",
            unit, ", and has ", count);
  };
  if (HoldsBFloat16(proto)) {
    require_count(proto.raw_data().size(), 2, "bytes of raw_data");
  } else if (!proto.byte_data().empty()) {
    require_count(proto.byte_data().size(), SizeOf(spec.dtype), "bytes of byte_data");
  } else {
    VisitValues(proto, spec.dtype,
                [&](const auto& values) { require_count(values.size(), 1, "values"); });
  }
  return chunk;
}

void ReadChunk(const TensorProto& proto, const Tensor& whole) {
  Require(SpecOf(proto) == whole.spec(), "a chunk of ", SpecOf(proto), " is not part of ",
          whole.spec());
  const DType dtype = whole.dtype();
  char* to = static_cast<char*>(whole.raw_data()) + ChunkOf(proto).begin * SizeOf(dtype);
  if (HoldsBFloat16(proto)) {
    WidenBFloat16(proto.raw_data(), to);
  } else if (proto.byte_data().empty()) {
    VisitValues(proto, dtype, [&](const auto& values) { CopyElements(values, dtype, to); });
  } else if (dtype == DType::kBool) {
    std::ranges::transform(proto.byte_data(), to, [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(proto.byte_data(), to);
  }
}

TensorProto ChunkToProto(const Tensor& whole, Chunk chunk) {
  RequireFitsMessage(chunk.size());
  TensorProto proto;
  proto.mutable_dims()->Add(whole.shape().begin(), whole.shape().end());
  proto.set_data_type(DataTypeOf(whole.dtype()));
  proto.mutable_segment()->set_begin(chunk.begin);
  proto.mutable_segment()->set_end(chunk.end);
  const Tensor host =
      whole.View({StorageOf(whole.dtype()), {chunk.size()}}, {1}, chunk.begin).To(kCpu);
  switch (host.dtype()) {
    case DType::kFloat32: AppendElements(host, *proto.mutable_float_data()); break;
    case DType::kFloat64: AppendElements(host, *proto.mutable_double_data()); break;
    case DType::kInt64: AppendElements(host, *proto.mutable_int64_data()); break;
    case DType::kBFloat16:
      proto.set_data_format(TensorProto::FMT_BFLOAT16);
      proto.mutable_raw_data()->assign(static_cast<const char*>(host.raw_data()), host.bytes());
      break;
    default: AppendElements(host, *proto.mutable_int32_data());
  }
  return proto;
}

Tensor FromProto(const TensorProto& proto) {
  const TensorSpec spec = SpecOf(proto);
  const Chunk chunk = ChunkOf(proto);
  Require(chunk.size() == spec.size(), "it holds only the elements [", chunk.begin, ", ", chunk.end,
          ") of ", spec);
  Tensor tensor(spec);
  ReadChunk(proto, tensor);
  return tensor;
}

Tensor FromProto(const QTensorProto& proto) {
  const TensorSpec spec = {
      QuantizedDTypeOf(proto), {proto.dims().begin(), proto.dims().end()}, QuantizationOf(proto)};
  spec.Validate();
  Require(proto.data_size() == spec.size(), spec, " needs ", spec.size(), " values, and has ",
          proto.data_size());
  Tensor tensor(spec);
  CopyElements(proto.data(), spec.dtype, tensor.raw_data());
  return tensor;
}

Tensor FromProto(const BlobProto& proto) {
  if (proto.has_qtensor()) return FromProto(proto.qtensor());
  Require(proto.has_tensor(), "it holds no tensor");
  return FromProto(proto.tensor());
}

TensorProto ToTensorProto(const Tensor& tensor) {
  RequireFitsMessage(tensor.size());
  TensorProto proto = ChunkToProto(tensor.Contiguous(), {0, tensor.size()});
  proto.clear_segment();
  return proto;
}

QTensorProto ToQTensorProto(const Tensor& tensor) {
  RequireFitsMessage(tensor.size());
  const Quantization& quantization = tensor.quantization();
  QTensorProto proto;
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
  proto.set_data_type(DataTypeOf(tensor.dtype()));
  // Caffe2 says 8 and unsigned of its 32-bit biases too.
  proto.set_precision(8);
  proto.set_is_signed(tensor.dtype() == DType::kQInt8);
  const bool has_axis = quantization.axis >= 0;
  proto.set_scale(has_axis ? 1 : quantization.scales.front());
  proto.set_bias(has_axis ? 0 : quantization.zero_points.front());
  if (has_axis) {
    proto.set_is_multiparam(true);
    proto.set_axis(quantization.axis);
    proto.mutable_scales()->Add(quantization.scales.begin(), quantization.scales.end());
    proto.mutable_biases()->Add(quantization.zero_points.begin(), quantization.zero_points.end());
  }
  AppendElements(tensor.Contiguous().To(kCpu), *proto.mutable_data());
  return proto;
}

BlobProto ToBlobProto(const std::string& name, const Tensor& tensor) {
  BlobProto proto;
  proto.set_name(name);
  if (kQuantizedTypes.contains(tensor.dtype())) {
    proto.set_type("Int8TensorCPU");
    *proto.mutable_qtensor() = ToQTensorProto(tensor);
    proto.mutable_qtensor()->set_name(name);
  } else {
    proto.set_type("Tensor");
    *proto.mutable_tensor() = ToTensorProto(tensor);
    proto.mutable_tensor()->set_name(name);
  }
  return proto;
}

}  // namespace doppio::io
