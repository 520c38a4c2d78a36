#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace doppio::io {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

// Bytes that are read once, in order.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Reads fewer than `bytes` only at the end.
  virtual size_t Read(void* to, size_t bytes) = 0;
  // How many bytes there are in all. A pipe does not know.
  virtual std::optional<uint64_t> size() const = 0;
};

// A file or a pipe. Its errors leave out the path; see At.
class InputFile : public ByteSource {
 public:
  explicit InputFile(const std::filesystem::path& path);

  size_t Read(void* to, size_t bytes) override;
  std::optional<uint64_t> size() const override { return size_; }
  // The first bytes, which Read returns too.
  std::string_view head() const { return head_; }

 private:
  size_t ReadFromFile(void* to, size_t bytes);

  FileHandle file_;
  std::optional<uint64_t> size_;
  std::string head_;
  size_t head_read_ = 0;
};

// What is left of the file. It fails early if that is more than `most_bytes`.
std::string ReadRest(InputFile& file, size_t most_bytes);

// Whether an array that cannot be read is an error.
using IsNeeded = std::function<bool(const std::string& name)>;

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
bool IsZip(std::string_view head);

// Names what a file is, if its first bytes show a format that is often given in place of `wanted`.
void RefuseOtherFormats(std::string_view head, std::string_view wanted);

}  // namespace doppio::io
