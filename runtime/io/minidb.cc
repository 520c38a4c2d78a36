#include "doppio/runtime/io/minidb.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

#include "doppio/core/error.h"

namespace doppio::io {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);
using Lengths = std::array<int32_t, 2>;
constexpr int64_t kHeaderBytes = sizeof(Lengths);

}  // namespace

void MinidbWriter::Put(std::string_view key, std::string_view value) {
  const Lengths lengths = {static_cast<int32_t>(key.size()), static_cast<int32_t>(value.size())};
  file_.Write({reinterpret_cast<const char*>(lengths.data()), sizeof(lengths)});
  file_.Write(key);
  file_.Write(value);
}

MinidbFile::MinidbFile(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) Fail("cannot read it: ", std::strerror(errno));
  Require(S_ISREG(status.st_mode), "this is not a minidb, which is a plain file",
          S_ISDIR(status.st_mode) ? "; LevelDB and LMDB folders are not supported" : "");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  // The name may have come to mean a newer file.
  if (file_ == nullptr || fstat(fileno(file_.get()), &status) != 0) {
    Fail("cannot read it: ", std::strerror(errno));
  }
  bytes_ = status.st_size;
  Require(bytes_ > 0, "the file is empty");
  try {
    FindRecords();
  } catch (const Error&) {
    constexpr int64_t kHeadBytes = 64;
    if (records_.empty()) RefuseOtherFormats(Read(0, std::min(bytes_, kHeadBytes)), "a minidb");
    throw;
  }
}

void MinidbFile::FindRecords() {
  constexpr int64_t kWindowBytes = 16 << 10;  // Small records then need no read of their own.
  std::string window;
  int64_t window_offset = 0;
  for (int64_t offset = 0; offset < bytes_;) {
    const auto require_within = [&](int64_t end) {
      Require(end <= bytes_, "the file ends inside record ", records_.size(),
              "; it was cut short, or is not a minidb");
    };
    require_within(offset + kHeaderBytes);
    if (offset + kHeaderBytes > window_offset + std::ssize(window)) {
      window = Read(window_offset = offset, std::min(kWindowBytes, bytes_ - offset));
    }
    Lengths lengths;
    std::memcpy(lengths.data(), window.data() + (offset - window_offset), sizeof(lengths));
    const Record record = {offset + kHeaderBytes, lengths[0], lengths[1]};
    Require(record.key_bytes > 0 && record.value_bytes > 0, "record ", records_.size(),
            " has no key or no value; the file is damaged, or is not a minidb");
    offset = record.key_offset + record.key_bytes + record.value_bytes;
    require_within(offset);
    records_.push_back(record);
  }
}

std::string MinidbFile::Key(int64_t record) const {
  return Read(records_[record].key_offset, records_[record].key_bytes);
}

std::string MinidbFile::Value(int64_t record) const {
  const Record& found = records_[record];
  return Read(found.key_offset + found.key_bytes, found.value_bytes);
}

std::string MinidbFile::Read(int64_t offset, int64_t bytes) const {
  std::string data(bytes, '\0');
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(fileno(file_.get()), &data[done], bytes - done, offset + done);
    if (count < 0 && errno != EINTR) Fail("cannot read it: ", std::strerror(errno));
    Require(count != 0, "the file has shrunk since it was opened");
    done += std::max<ssize_t>(count, 0);
  }
  return data;
}

}  // namespace doppio::io
