#include "doppio/runtime/io/input_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "doppio/core/error.h"

namespace doppio::io {
namespace {

using namespace std::string_view_literals;

constexpr size_t kHeadBytes = 256;

// With no byte order mark, ASCII shows as every other byte being zero.
bool IsUtf16(std::string_view head) {
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) return true;
  if (head.size() < 8) return false;
  for (size_t i = 0; i < 8; ++i) {
    if ((head[i] == '\0') == (head[(i + 1) % 8] == '\0')) return false;
  }
  return true;
}

std::string_view DescribeFormat(std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; fetch the real file with `git lfs pull`";
  }
  if (IsUtf16(head)) return "text in UTF-16; save it as UTF-8";
  if (head.starts_with("\x1F\x8B")) return "compressed with gzip; unpack it first";
  if (head.starts_with("<!DOCTYPE") || head.starts_with("<!doctype") || head.starts_with("<html")) {
    return "a web page; download the raw file";
  }
  if (head.starts_with(kNpyMagic)) return "an npy file, which holds one array and no name";
  if (head.starts_with("\x89PNG") || head.starts_with("\xFF\xD8\xFF")) return "a picture";
  if (IsZip(head)) return "an npz or another zip archive";
  if (head.starts_with("\0\0"sv)) return "data that begins with zeros; it may be damaged";
  return "";
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path) : file_(std::fopen(path.c_str(), "rbe")) {
  if (file_ == nullptr) Fail("cannot read it: ", std::strerror(errno));
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
  head_.resize(kHeadBytes);
  head_.resize(ReadFromFile(head_.data(), head_.size()));
}

size_t InputFile::Read(void* to, size_t bytes) {
  const size_t from_head = head_.copy(static_cast<char*>(to), bytes, head_read_);
  head_read_ += from_head;
  return from_head + ReadFromFile(static_cast<char*>(to) + from_head, bytes - from_head);
}

size_t InputFile::ReadFromFile(void* to, size_t bytes) {
  if (bytes == 0) return 0;
  const size_t count = std::fread(to, 1, bytes, file_.get());
  if (std::ferror(file_.get()) != 0) Fail("cannot read it: ", std::strerror(errno));
  return count;
}

std::string ReadRest(InputFile& file, size_t most_bytes) {
  std::string bytes;
  bytes.reserve(std::min<size_t>(file.size().value_or(0), most_bytes));
  std::string piece(64 << 10, '\0');
  while (const size_t count = file.Read(piece.data(), piece.size())) {
    Require(file.size().value_or(bytes.size() + count) <= most_bytes, "it has more than ",
            most_bytes >> 20, " MiB, which is the limit for this format");
    bytes.append(piece, 0, count);
  }
  return bytes;
}

bool IsZip(std::string_view head) {
  return head.starts_with("PK\3\4") || head.starts_with("PK\5\6");
}

void RefuseOtherFormats(std::string_view head, std::string_view wanted) {
  const std::string_view format = DescribeFormat(head);
  Require(format.empty(), "this is not ", wanted, ": it is ", format);
}

}  // namespace doppio::io
