#include "doppio/runtime/io/onnx_tensor.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <memory>
#include <span>
#include <type_traits>

#include "doppio/core/base/integers.h"
#include "doppio/core/base/text.h"
#include "doppio/runtime/io/place.h"

#include "doppio/core/tensor/mapped.h"

namespace doppio::onnx {
namespace {

namespace fs = std::filesystem;

struct ElementType {
  std::string_view name{};
  std::optional<DType> dtype{};
};

ElementType ElementTypeOf(int64_t data_type) {
  using enum DType;
  static constexpr auto kTypes = std::to_array<ElementType>({{"undefined"},
                                                             {"float32", kFloat32},
                                                             {"uint8", kUInt8},
                                                             {"int8", kInt8},
                                                             {"uint16", kUInt16},
                                                             {"int16", kInt16},
                                                             {"int32", kInt32},
                                                             {"int64", kInt64},
                                                             {"string"},
                                                             {"bool", kBool},
                                                             {"float16", kFloat16},
                                                             {"float64", kFloat64},
                                                             {"uint32", kUInt32},
                                                             {"uint64", kUInt64},
                                                             {"complex64"},
                                                             {"complex128"},
                                                             {"bfloat16", kBFloat16},
                                                             {"float8e4m3fn"},
                                                             {"float8e4m3fnuz"},
                                                             {"float8e5m2"},
                                                             {"float8e5m2fnuz"},
                                                             {"uint4"},
                                                             {"int4"},
                                                             {"float4e2m1"},
                                                             {"float8e8m0"},
                                                             {"uint2"},
                                                             {"int2"}});
  if (data_type < 0 || data_type >= std::ssize(kTypes)) return {"an unknown type"};
  return kTypes[data_type];
}

uint64_t ByteCount(const onnx_file::Tensor::Entry& entry) {
  uint64_t count = 0;
  const char* end = entry.value().data() + entry.value().size();
  const auto parsed = std::from_chars(entry.value().data(), end, count);
  Require(parsed.ec == std::errc() && parsed.ptr == end, "the ", entry.key(),
          " of its external data is ", Quoted(entry.value()), ", and must be a count of bytes");
  return count;
}

// Hugging Face's cache has the model and its data as links into one other folder.
fs::path FileBeside(const fs::path& model, const std::string& location) {
  const fs::path folder = fs::absolute(model).parent_path();
  const fs::path relative = location;
  const std::string named = "its external data " + Quoted(location);
  Require(!location.empty() && location.find('\0') == std::string::npos, named, " names no file");
  Require(relative.is_relative() && std::ranges::count(relative, "..") == 0, named,
          " is outside the model's folder; it must be a relative path without \"..\"");
  std::error_code error;
  const fs::path file = fs::canonical(folder / relative, error);
  Require(!error, "cannot read ", named, ": ", error.message(), "; keep it beside the model");
  const fs::path inside = file.lexically_relative(fs::canonical(folder, error));
  const bool is_beside_target = file.parent_path() == fs::canonical(model, error).parent_path();
  Require((!inside.empty() && *inside.begin() != "..") || is_beside_target, named, " is a link to ",
          file, ", outside the model's folder; copy the model and its data into one folder");
  Require(fs::is_regular_file(file, error), named, " is not a regular file");
  return file;
}

Tensor ReadExternal(const onnx_file::Tensor& proto, const TensorSpec& spec, const fs::path& model) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = spec.bytes();
  for (const onnx_file::Tensor::Entry& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ByteCount(entry);
    if (entry.key() == "length") length = ByteCount(entry);
  }
  if (length == 0) length = spec.bytes();  // Some writers mean that they do not say.
  Require(length == spec.bytes(), spec, " needs ", spec.bytes(), " bytes, and has ", length);
  if (length == 0) return Tensor(spec);
  const fs::path path = FileBeside(model, location);
  const io::InputFile head(path);
  const uint64_t size = head.size().value_or(0);
  if (head.head().starts_with("version https://git-lfs")) {
    io::RefuseOtherFormats(head.head(), "the external data " + Quoted(location));
  }
  Require(offset <= size && length <= size - offset, "it has ", length, " bytes at offset ", offset,
          " of ", Quoted(location), ", which has only ", size, "; that file may be cut short");
  Tensor tensor(spec);
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(static_cast<char*>(tensor.raw_data()), static_cast<std::streamsize>(length));
  Require(file.good(), "cannot read its external data ", Quoted(location));
  return tensor;
}

// A half is written as its bits.
template <class List>
Tensor FromList(const List& values, const TensorSpec& spec) {
  Require(values.size() == spec.size(), spec, " needs ", spec.size(), " values, and has ",
          values.size());
  Tensor tensor(spec);
  VisitDType(spec.dtype, [&]<class T>(T) {
    using Stored = std::conditional_t<std::is_arithmetic_v<T>, T, uint16_t>;
    std::ranges::transform(values, static_cast<Stored*>(tensor.raw_data()),
                           [](auto value) { return static_cast<Stored>(value); });
  });
  return tensor;
}

Tensor Elements(const onnx_file::Tensor& proto, const Tensor& raw_data, const TensorSpec& spec,
                const std::optional<fs::path>& model) {
  if (proto.data_location() != 0) {
    Require(model.has_value(), "it is external data, so the model must be loaded from its file");
    return ReadExternal(proto, spec, *model);
  }
  if (raw_data.defined()) {
    Require(raw_data.bytes() == spec.bytes(), spec, " needs ", spec.bytes(), " bytes, and has ",
            raw_data.bytes());
    return Tensor::Borrow(raw_data.raw_data(), spec, kCpu, {}, std::make_shared<Tensor>(raw_data));
  }
  switch (spec.dtype) {
    case DType::kFloat32: return FromList(proto.float_data(), spec);
    case DType::kFloat64: return FromList(proto.double_data(), spec);
    case DType::kInt64: return FromList(proto.int64_data(), spec);
    case DType::kUInt32:
    case DType::kUInt64: return FromList(proto.uint64_data(), spec);
    default: return FromList(proto.int32_data(), spec);
  }
}

// The low half of each byte comes first.
Tensor UnpackNibbles(const Tensor& packed, const TensorSpec& spec) {
  Tensor tensor(spec);
  const int sign = spec.dtype == DType::kInt8 ? 8 : 0;
  const uint8_t* from = packed.data<uint8_t>();
  const std::span to(static_cast<uint8_t*>(tensor.raw_data()), tensor.bytes());
  for (size_t i = 0; i < to.size(); ++i) {
    to[i] = static_cast<uint8_t>((((from[i / 2] >> (i % 2 * 4)) & 15) ^ sign) - sign);
  }
  return tensor;
}

Tensor Read(const onnx_file::Tensor& proto, const Tensor& raw_data,
            const std::optional<fs::path>& model) {
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const int64_t size = NumElements(shape);
  if (proto.data_type() == kUInt4 || proto.data_type() == kInt4) {
    return UnpackNibbles(
        Elements(proto, raw_data, {DType::kUInt8, {DivideUp(size, int64_t{2})}}, model),
        {proto.data_type() == kInt4 ? DType::kInt8 : DType::kUInt8, shape});
  }
  const std::optional<DType> dtype = DTypeOfOnnx(proto.data_type());
  if (!dtype) return {};
  Tensor tensor = Elements(proto, raw_data, {*dtype, shape}, model);
  if (dtype != DType::kBool) return tensor;
  // Any byte but zero is true.
  return tensor.View({DType::kUInt8, shape}, tensor.strides()).Cast(DType::kBool);
}

}  // namespace

std::optional<DType> DTypeOfOnnx(int64_t data_type) { return ElementTypeOf(data_type).dtype; }
std::string_view NameOfOnnxType(int64_t data_type) { return ElementTypeOf(data_type).name; }

TensorDef TakeTensor(onnx_file::Tensor& proto, const std::optional<fs::path>& model,
                     Tensor raw_data) {
  if (const std::string bytes = std::move(*proto.mutable_raw_data()); !bytes.empty()) {
    raw_data = Tensor({DType::kUInt8, {std::ssize(bytes)}});
    bytes.copy(static_cast<char*>(raw_data.raw_data()), bytes.size());
    raw_data = PagedOut(raw_data);
  }
  if (proto.data_type() == kText) {
    const Strings names(proto.string_data().begin(), proto.string_data().end());
    return {proto.name(), kText, {}, proto.dims_size() == 1 ? names : Strings()};
  }
  const Tensor tensor =
      io::At("the tensor " + Quoted(proto.name()), [&] { return Read(proto, raw_data, model); });
  if (raw_data.defined()) ReleasePages(raw_data);
  const bool is_paged =
      !tensor.defined() || (raw_data.defined() && tensor.raw_data() == raw_data.raw_data());
  return {proto.name(), proto.data_type(), is_paged ? tensor : PagedOut(tensor)};
}

}  // namespace doppio::onnx
