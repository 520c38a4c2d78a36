// An npz file is a zip archive of npy files. This implements LoadTensors and SaveTensors.

#include <algorithm>
#include <utility>
#include <vector>

#include "doppio/core/base/quota.h"
#include "doppio/core/base/text.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/exact_int.h"
#include "doppio/runtime/io/npy.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/zip.h"

namespace doppio {
namespace io {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = 0xFFFF - kSuffix.size();
constexpr const char* kScale = ".scale";
constexpr const char* kZeroPoint = ".zero_point";
constexpr const char* kAxis = ".axis";

void RequireRoomFor(const std::vector<ZipReader::Member>& members) {
  uint64_t bytes = 0;
  for (const auto& member : members) bytes += std::min(member.bytes, UINT64_MAX - bytes);
  const uint64_t limit = UsableMemory();
  Require(bytes <= limit, "it unpacks to ", bytes,
          " bytes, and the limit is the memory that this process may use, ", limit, " bytes");
}

void RequireZip(const std::filesystem::path& path) {
  const InputFile file(path);
  if (!IsZip(file.head())) {
    RefuseOtherFormats(file.head(), "an npz file");
    Fail("this is not an npz file", file.head().empty() ? ": it is empty" : "",
         "; save the arrays with np.savez");
  }
  Require(file.size().has_value(), "an npz cannot be read from a pipe; save it to a file");
}

NamedTensors ReadArrays(const std::filesystem::path& path) {
  RequireZip(path);
  const ZipReader archive(path);
  const std::vector<ZipReader::Member> members = archive.Members();
  RequireRoomFor(members);
  NamedTensors arrays;
  for (const auto& member : members) {
    // Zip tools add entries for folders, and on macOS for each file's attributes.
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    std::string name = member.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    Require(!arrays.contains(name), "it has two arrays named '", Escaped(name), "'");
    At("array '" + Escaped(name) + "'",
       [&] { archive.Read(member, [&](ByteSource& source) { arrays[name] = ReadNpy(source); }); });
  }
  return arrays;
}

std::optional<DType> QuantizedDTypeStoredAs(DType storage) {
  for (const DType dtype : kQuantizedTypes.members()) {
    if (StorageOf(dtype) == storage) return dtype;
  }
  return std::nullopt;
}

// NumPy saves a Python number as float64 or int64, so a parameter may have any dtype.
std::vector<double> Take(NamedTensors& arrays, const std::string& name) {
  return arrays.extract(name).mapped().Cast(DType::kFloat64).ToVector<double>();
}

Quantization TakeQuantization(NamedTensors& arrays, const std::string& name, int rank) {
  Quantization quantization;
  for (const double scale : Take(arrays, name + kScale)) {
    quantization.scales.push_back(static_cast<float>(scale));
  }
  for (const double zero_point : Take(arrays, name + kZeroPoint)) {
    quantization.zero_points.push_back(ExactInt32(zero_point, "the zero point"));
  }
  if (arrays.contains(name + kAxis)) {
    const std::vector<double> axis = Take(arrays, name + kAxis);
    Require(axis.size() == 1, name, kAxis, " must be one integer");
    quantization.axis = CanonicalAxis(ExactInt32(axis.front(), "the axis"), rank);
    if (quantization.zero_points.size() == 1) {
      quantization.zero_points.resize(quantization.scales.size(), +quantization.zero_points[0]);
    }
  } else {
    Require(quantization.scales.size() <= 1, "it has ", quantization.scales.size(), " scales; add ",
            name, kAxis, " to say along which axis");
  }
  return quantization;
}

void JoinQuantized(NamedTensors& arrays) {
  // A parameter's name sorts after its tensor's, so taking it leaves this iterator valid.
  for (auto& entry : arrays) {
    const std::string& name = entry.first;
    Tensor& tensor = entry.second;
    const std::optional<DType> dtype = QuantizedDTypeStoredAs(tensor.dtype());
    if (!dtype || !arrays.contains(name + kScale)) continue;
    if (!arrays.contains(name + kZeroPoint)) {
      Warn(StrCat("the array '", Escaped(name),
                  "' has a scale but is read as plain integers; to make it quantized, add ", name,
                  kZeroPoint));
      continue;
    }
    At("quantized array '" + Escaped(name) + "'", [&] {
      const TensorSpec spec = {*dtype, tensor.shape(),
                               TakeQuantization(arrays, name, tensor.rank())};
      spec.Validate();
      tensor = tensor.View(spec, tensor.strides());
    });
  }
}

NamedTensors WithQuantizationArrays(const NamedTensors& tensors) {
  NamedTensors arrays = tensors;
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    Require(entry.second.defined(), "the tensor '", Escaped(name), "' holds nothing");
    if (!kQuantizedTypes.contains(entry.second.dtype())) continue;
    for (const char* suffix : {kScale, kZeroPoint, kAxis}) {
      Require(!tensors.contains(name + suffix), "the name '", Escaped(name), suffix,
              "' belongs to a parameter of the quantized tensor '", Escaped(name),
              "'; rename that blob");
    }
    const Quantization& quantization = entry.second.quantization();
    const bool has_axis = quantization.axis >= 0;
    const Shape shape = has_axis ? Shape{std::ssize(quantization.scales)} : Shape{};
    arrays[name + kScale] = Tensor::From(shape, quantization.scales);
    arrays[name + kZeroPoint] = Tensor::From(shape, quantization.zero_points);
    if (has_axis) arrays[name + kAxis] = Tensor::From<int32_t>({}, {quantization.axis});
  }
  return arrays;
}

ZipEntry EntryFor(const std::string& name, const Tensor& tensor) {
  constexpr size_t kShownBytes = 80;
  Require(name.size() <= kMaxNameBytes && name.find('\0') == std::string::npos, "cannot add ",
          Quoted(name.substr(0, kShownBytes)), ": a name in an npz has at most ", kMaxNameBytes,
          " bytes, none of them zero");
  const NpyEncoder encoder(tensor);
  return {StrCat(name, kSuffix), encoder.total_bytes(),
          [pieces = encoder]() mutable { return pieces.Next(); }};
}

}  // namespace
}  // namespace io

NamedTensors LoadTensors(const std::filesystem::path& file) {
  return io::At(file.native(), [&] {
    NamedTensors tensors = io::ReadArrays(file);
    io::JoinQuantized(tensors);
    return tensors;
  });
}

void SaveTensors(const NamedTensors& tensors, const std::filesystem::path& file) {
  io::At(file.native(), [&] {
    io::RefuseOtherExtensions(file, {".npz", ".zip"});
    std::vector<io::ZipEntry> entries;
    for (const auto& [name, tensor] : io::WithQuantizationArrays(tensors)) {
      entries.push_back(io::EntryFor(name, tensor));
    }
    io::OutputFile out(file);
    io::WriteZip(entries, out);
    out.Commit();
  });
}

}  // namespace doppio
