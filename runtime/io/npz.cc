// An npz file is a zip archive of npy files.
#include <algorithm>
#include <utility>
#include <vector>

#include "doppio/core/base/quota.h"
#include "doppio/core/base/text.h"
#include "doppio/runtime/io/npy.h"
#include "doppio/runtime/io/npz.h"
#include "doppio/runtime/io/zip.h"

namespace doppio::io {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = 0xFFFF - kSuffix.size();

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

NamedTensors ReadNpz(const std::filesystem::path& path, const IsNeeded& is_needed) {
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
    try {
      Tensor array;
      archive.Read(member, [&](ByteSource& source) { array = ReadNpy(source); });
      arrays[name] = array;
    } catch (const Error& error) {
      // A quantized tensor's parameters are needed with it.
      Require(!is_needed(name) && !is_needed(name.substr(0, name.rfind('.'))), "array '",
              Escaped(name), "': ", error.what());
    }
  }
  return arrays;
}

void WriteNpz(const NamedTensors& arrays, OutputFile& out) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : arrays) entries.push_back(EntryFor(name, tensor));
  WriteZip(entries, out);
}

}  // namespace doppio::io
