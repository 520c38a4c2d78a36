// The format is the length of a JSON header, the header, and the tensors' bytes.

#include "doppio/runtime/io/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/tensor/mapped.h"
#include "doppio/runtime/io/place.h"

namespace doppio::io {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kLongestJson = 100 << 20;
constexpr const char* kMetadataKey = "__metadata__";

using DTypeCode = std::pair<std::string_view, DType>;
constexpr auto kDTypeCodes = std::to_array<DTypeCode>({{"BOOL", DType::kBool},
                                                       {"U8", DType::kUInt8},
                                                       {"I8", DType::kInt8},
                                                       {"U16", DType::kUInt16},
                                                       {"I16", DType::kInt16},
                                                       {"U32", DType::kUInt32},
                                                       {"I32", DType::kInt32},
                                                       {"U64", DType::kUInt64},
                                                       {"I64", DType::kInt64},
                                                       {"F16", DType::kFloat16},
                                                       {"BF16", DType::kBFloat16},
                                                       {"F32", DType::kFloat32},
                                                       {"F64", DType::kFloat64}});

nlohmann::json ParseJsonObject(std::string_view text) {
  static constexpr int kDeepest = 16;
  const auto limit = [](int depth, auto, const auto&) {
    Require(depth <= kDeepest, "its JSON nests past the limit of ", kDeepest);
    return true;
  };
  nlohmann::json object = nlohmann::json::parse(text, limit);
  Require(object.is_object(), "its JSON is not an object");
  return object;
}

Ints SizesOf(const nlohmann::json& list) {
  const auto is_size = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  Require(list.is_array() && std::ranges::all_of(list, is_size),
          "its shape or its offsets are damaged");
  return list.get<Ints>();
}

Tensor MappedArray(const Tensor& file, size_t start, DType dtype, const nlohmann::json& entry) {
  const TensorSpec spec = {dtype, SizesOf(entry.at("shape"))};
  spec.Validate();
  const Ints offsets = SizesOf(entry.at("data_offsets"));
  Require(offsets.size() == 2 && std::cmp_equal(offsets[1] - offsets[0], spec.bytes()),
          "its offsets ", offsets, " do not hold ", spec);
  Require(std::cmp_less_equal(offsets[1], file.bytes() - start),
          "it reaches past the end of the file, which may be cut short");
  const uint8_t* data = file.data<uint8_t>() + start + offsets[0];
  if (dtype == DType::kBool) return Tensor::Borrow(data, {DType::kUInt8, spec.shape}).Cast(dtype);
  if ((start + offsets[0]) % SizeOf(dtype) == 0)
    return Tensor::Borrow(data, spec, kCpu, {}, std::make_shared<Tensor>(file));
  Tensor aligned(spec);
  std::copy_n(data, spec.bytes(), static_cast<uint8_t*>(aligned.raw_data()));
  return aligned;
}

NamedTensors ReadShard(const std::filesystem::path& path, const IsNeeded& is_needed) {
  const Tensor file = MapFile(path);
  const std::string_view bytes(static_cast<const char*>(file.raw_data()), file.bytes());
  if (bytes.size() <= kLengthBytes || bytes[kLengthBytes] != '{') {
    RefuseOtherFormats(bytes, "safetensors");
    Fail("this is not safetensors", bytes.empty() ? ": it is empty" : "");
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  Require(length <= kLongestJson, "its header has ", length, " bytes, and the limit is 100 MiB");
  Require(length <= bytes.size() - kLengthBytes, "it ends inside its header, so it is cut short");

  NamedTensors arrays;
  const nlohmann::json header = ParseJsonObject(bytes.substr(kLengthBytes, length));
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataKey) continue;
    At("array " + Quoted(item.key()), [&] {
      const auto code = item.value().at("dtype").get<std::string>();
      const auto* known = std::ranges::find(kDTypeCodes, code, &DTypeCode::first);
      if (known != kDTypeCodes.end()) {
        arrays[item.key()] = MappedArray(file, kLengthBytes + length, known->second, item.value());
      } else {
        Require(!is_needed(item.key()), "Doppio has no dtype ", Quoted(code));
      }
    });
  }
  return arrays;
}

NamedTensors ReadIndexedShards(const std::filesystem::path& index, const IsNeeded& is_needed) {
  InputFile input(index);
  const nlohmann::json json = ParseJsonObject(ReadRest(input, kLongestJson));
  Require(json.contains("weight_map"), "it has no `weight_map`, so it is no index of safetensors");
  std::map<std::string, NamedTensors> shards;
  NamedTensors arrays;
  for (const auto& [name, file] : json["weight_map"].get<std::map<std::string, std::string>>()) {
    const std::filesystem::path shard = file;
    Require(shard == shard.filename(), "the shard ", Quoted(file), " is not in the index's folder");
    if (!shards.contains(file))
      shards[file] = At(file, [&] { return ReadShard(index.parent_path() / shard, is_needed); });
    if (shards[file].contains(name)) arrays[name] = shards[file][name];
    Require(arrays.contains(name) || !is_needed(name), Escaped(file), " lacks the array ",
            Quoted(name));
  }
  return arrays;
}

// In a model's folder of Hugging Face's cache, refs/main names the snapshot.
std::filesystem::path WeightsIn(std::filesystem::path folder) {
  if (std::filesystem::exists(folder / "refs/main")) {
    InputFile reference(folder / "refs/main");
    const std::string_view head = reference.head();
    folder = folder / "snapshots" / head.substr(0, head.find_first_not_of("0123456789abcdef"));
  }
  for (const char* suffix : {".safetensors.index.json", ".safetensors"}) {
    std::set<std::string> found;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      if (entry.path().native().ends_with(suffix)) found.insert(entry.path().filename());
    }
    Require(found.size() <= 1, "the folder holds ", Escaped(Join(found, ", ")), "; name one");
    if (!found.empty()) return folder / *found.begin();
  }
  Fail("this is a folder, and holds no safetensors");
}

}  // namespace

bool IsSafetensors(const std::filesystem::path& path) {
  std::error_code ignored;
  if (ExtensionOf(path) == ".safetensors" || ExtensionOf(path) == ".json" ||
      std::filesystem::is_directory(path, ignored))
    return true;
  // The cache's own files have no extension.
  if (path.has_extension() || !std::filesystem::is_regular_file(path, ignored)) return false;
  const InputFile file(path);
  return file.head().find("{\"") == kLengthBytes && !IsZip(file.head());
}

NamedTensors ReadSafetensors(const std::filesystem::path& path, const IsNeeded& is_needed) {
  try {
    const std::filesystem::path file = std::filesystem::is_directory(path) ? WeightsIn(path) : path;
    return ExtensionOf(file) == ".json" ? ReadIndexedShards(file, is_needed)
                                        : ReadShard(file, is_needed);
  } catch (const nlohmann::json::exception& error) {
    Fail("its JSON is damaged: ", Escaped(std::string_view(error.what()).substr(0, 200)));
  } catch (const std::filesystem::filesystem_error& error) {
    Fail("cannot read it: ", error.code().message());
  }
}

void WriteSafetensors(const NamedTensors& arrays, OutputFile& out) {
  Require(!arrays.contains(kMetadataKey), "safetensors keeps the name ", kMetadataKey,
          " for itself");
  // The widest go first, so that each is aligned with no gap.
  std::vector<std::pair<std::string, Tensor>> sorted(arrays.begin(), arrays.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& array) { return SizeOf(array.second.dtype()); });
  nlohmann::json header = nlohmann::json::object();
  size_t offset = 0;
  for (const auto& [name, tensor] : sorted) {
    const DType dtype =
        kQuantizedTypes.contains(tensor.dtype()) ? StorageOf(tensor.dtype()) : tensor.dtype();
    header[name] = {{"dtype", std::ranges::find(kDTypeCodes, dtype, &DTypeCode::second)->first},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::exception&) {
    Fail("a blob's name is not UTF-8, which safetensors needs; save an .npz");
  }
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  out.Write({reinterpret_cast<const char*>(&length), kLengthBytes});
  out.Write(text);
  for (const auto& [name, tensor] : sorted) {
    const Tensor host = tensor.To(kCpu).Contiguous();
    if (host.size() > 0) out.Write({static_cast<const char*>(host.raw_data()), host.bytes()});
  }
}

}  // namespace doppio::io
