#include "doppio/runtime/io/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <span>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kHeaderAlignment = 64;
constexpr int64_t kPieceElements = 1 << 20;

// NumPy's codes, without the byte order.
constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes = {{
    {"b1", DType::kBool},
    {"u1", DType::kUInt8},
    {"i1", DType::kInt8},
    {"u2", DType::kUInt16},
    {"i2", DType::kInt16},
    {"u4", DType::kUInt32},
    {"i4", DType::kInt32},
    {"u8", DType::kUInt64},
    {"i8", DType::kInt64},
    {"f2", DType::kFloat16},
    {"f4", DType::kFloat32},
    {"f8", DType::kFloat64},
}};

struct Header {
  TensorSpec spec{};
  bool big_endian = false;
  bool fortran_order = false;
};

std::string_view DescribeUnsupported(std::string_view code) {
  if (code == "u4") return "uint32; save it with .astype(np.int64)";
  if (code == "u8") return "uint64; save it with .astype(np.int64)";
  if (code == "V2") return "void16, as NumPy saves bfloat16; save it as float32, and Cast it";
  switch (code.empty() ? '\0' : code.front()) {
    case 'O': return "object; save an array of numbers with rows of equal length";
    case 'U':
    case 'S': return "string; save only numbers and booleans";
    case 'c': return "complex; save the real and imaginary parts as two arrays";
    case 'f': return "longdouble; save it with .astype(np.float64)";
    case 'M': return "datetime64; save it with .astype(np.int64)";
    case 'm': return "timedelta64; save it with .astype(np.int64)";
    default: return "unknown; save only numbers and booleans";
  }
}

std::string_view SkipSpaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// The header is a Python dict. Returns its text from the value of `key` on.
std::string_view ValueOf(std::string_view dict, std::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  Require(colon != std::string_view::npos, "the npy header is damaged: it has no '", key, "'");
  return SkipSpaces(dict.substr(colon + 1));
}

void ParseDescr(std::string_view text, Header& header) {
  Require(!text.starts_with('['),
          "its dtype is structured, which is not supported; save each field as an array");
  const size_t end = text.find_first_of("'\"", 1);
  Require(end != std::string_view::npos, "the npy header is damaged: its 'descr' is not a string");
  const std::string_view descr = text.substr(1, end - 1);
  const std::string_view code =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const auto* found =
      std::ranges::find(kTypeCodes, code, &std::pair<std::string_view, DType>::first);
  Require(found != kTypeCodes.end(), "its dtype '", Escaped(descr.substr(0, 20)),
          "' is not supported: it is ", DescribeUnsupported(code));
  header.spec.dtype = found->second;
  header.big_endian = descr.starts_with('>');
}

Shape ParseShape(std::string_view text) {
  Require(text.starts_with('('), "the npy header is damaged: its 'shape' is not a tuple");
  Shape shape;
  for (text = SkipSpaces(text.substr(1)); !text.starts_with(')');) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    Require(error == std::errc(), "the npy header is damaged: its 'shape' has no valid sizes");
    text.remove_prefix(end - text.data());
    // Python 2 wrote "(2L, 3L)".
    text.remove_prefix(std::min(text.find_first_not_of("L, "), text.size()));
  }
  return shape;
}

void ReadHeaderBytes(ByteSource& source, void* to, size_t bytes) {
  Require(source.Read(to, bytes) == bytes, "it is cut short, within the npy header");
}

Header ReadHeader(ByteSource& source) {
  std::string start(kNpyMagic.size() + 2, '\0');
  ReadHeaderBytes(source, start.data(), start.size());
  Require(start.starts_with(kNpyMagic), "it is not in NumPy's npy format");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  Require(version >= 1 && version <= 3, "its npy version is ", version, ", and 1 to 3 are known");
  uint32_t length = 0;
  ReadHeaderBytes(source, &length, version == 1 ? 2 : 4);
  Require(length <= kMaxHeaderBytes, "its npy header has ", length, " bytes, and the limit is ",
          kMaxHeaderBytes);
  std::string dict(length, '\0');
  ReadHeaderBytes(source, dict.data(), length);

  Header header;
  ParseDescr(ValueOf(dict, "descr"), header);
  header.spec.shape = ParseShape(ValueOf(dict, "shape"));
  header.spec.Validate();
  const std::string_view order = ValueOf(dict, "fortran_order");
  header.fortran_order = order.starts_with("True");
  Require(header.fortran_order || order.starts_with("False"),
          "the npy header is damaged: its 'fortran_order' is neither True nor False");
  return header;
}

template <size_t kSize>
void ReverseEach(std::span<uint8_t> bytes) {
  for (size_t i = 0; i < bytes.size(); i += kSize) std::ranges::reverse(bytes.subspan(i, kSize));
}

void SwapByteOrder(std::span<uint8_t> bytes, size_t element_size) {
  if (element_size == 2) ReverseEach<2>(bytes);
  if (element_size == 4) ReverseEach<4>(bytes);
  if (element_size == 8) ReverseEach<8>(bytes);
}

Strides FortranStrides(const Shape& shape) {
  Strides strides = ContiguousStrides({shape.rbegin(), shape.rend()});
  std::ranges::reverse(strides);
  return strides;
}

std::string EncodeHeader(DType dtype, const Shape& shape) {
  const auto* code =
      std::ranges::find(kTypeCodes, dtype, &std::pair<std::string_view, DType>::second);
  std::string dict = StrCat("{'descr': '", SizeOf(dtype) == 1 ? '|' : '<', code->first,
                            "', 'fortran_order': False, 'shape': (", Join(shape, ", "),
                            shape.size() == 1 ? "," : "", "), }");
  const size_t used = kNpyMagic.size() + 4 + dict.size();
  dict.append(kHeaderAlignment - 1 - used % kHeaderAlignment, ' ').push_back('\n');
  return StrCat(kNpyMagic, '\1', '\0', static_cast<char>(dict.size() & 0xFF),
                static_cast<char>(dict.size() >> 8), dict);
}

// Without quantization, and flat where it can be, so that it is simple to cut.
Tensor StoredElements(const Tensor& tensor) {
  const DType dtype = Unquantized(tensor.dtype());
  if (tensor.is_contiguous() || tensor.size() == 0)
    return tensor.View({dtype, {tensor.size()}}, {1});
  return tensor.View({dtype, tensor.shape()}, tensor.strides());
}

}  // namespace

Tensor ReadNpy(ByteSource& source) {
  const Header header = ReadHeader(source);
  const TensorSpec& spec = header.spec;
  const auto require_all = [&](bool present) {
    Require(present, "it is cut short: ", spec, " needs ", spec.bytes(), " bytes");
  };
  require_all(spec.bytes() <= source.size().value_or(UINT64_MAX));
  Tensor tensor(spec);
  const std::span bytes(static_cast<uint8_t*>(tensor.raw_data()), spec.bytes());
  require_all(bytes.empty() || source.Read(bytes.data(), bytes.size()) == bytes.size());

  if (header.big_endian) SwapByteOrder(bytes, SizeOf(spec.dtype));
  if (spec.dtype == DType::kBool) {
    // NumPy takes any byte but zero as true; kernels rely on 1.
    uint8_t* const elements = bytes.data();
#pragma omp simd
    for (size_t i = 0; i < bytes.size(); ++i) elements[i] = elements[i] != 0;
  }
  if (header.fortran_order && !bytes.empty()) return tensor.View(spec, FortranStrides(spec.shape));
  return tensor;
}

NpyEncoder::NpyEncoder(const Tensor& tensor)
    : tensor_(StoredElements(tensor)),
      file_dtype_(tensor_.dtype() == DType::kBFloat16 ? DType::kFloat32 : tensor_.dtype()),
      header_(EncodeHeader(file_dtype_, tensor.shape())) {}

uint64_t NpyEncoder::total_bytes() const {
  return header_.size() + tensor_.size() * SizeOf(file_dtype_);
}

std::string_view NpyEncoder::Next() {
  if (!std::exchange(header_sent_, true)) return header_;
  piece_ = {};
  if (elements_sent_ == tensor_.size()) return {};
  piece_ = NextElements().Contiguous().To(kCpu).Cast(file_dtype_);
  elements_sent_ += piece_.size();
  return {static_cast<const char*>(piece_.raw_data()), piece_.bytes()};
}

// A run of whole slices along the outermost axis whose slices fit in a piece.
Tensor NpyEncoder::NextElements() const {
  const Shape& shape = tensor_.shape();
  const Strides& strides = tensor_.strides();
  const Strides slice_sizes = ContiguousStrides(shape);
  int64_t offset = 0;
  for (size_t axis = 0;; ++axis) {
    const int64_t index = elements_sent_ / slice_sizes[axis] % shape[axis];
    offset += index * strides[axis];
    if (slice_sizes[axis] > kPieceElements) continue;
    Shape piece(shape.begin() + axis, shape.end());
    piece.front() = std::min(shape[axis] - index, kPieceElements / slice_sizes[axis]);
    return tensor_.View({tensor_.dtype(), piece}, {strides.begin() + axis, strides.end()}, offset);
  }
}

}  // namespace doppio::io
