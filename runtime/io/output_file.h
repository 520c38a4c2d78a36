#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// Writes a file whole or not at all: the bytes go to a temporary file, which Commit puts in place.
// What killed writers left in the folder is removed. A symbolic link is followed, and a replaced
// file keeps its permissions. A pipe or a device gets nothing before Commit. Its errors leave out
// the path; see At.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void Write(std::string_view bytes);
  // `whence` is SEEK_SET, SEEK_CUR or SEEK_END.
  void Seek(int64_t offset, int whence);
  int64_t position() const;

  void Commit();

 private:
  void CreateBesideTarget();
  void ReplaceTarget();
  void CopyToStream();

  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty if the target is a stream, or once it is renamed.
  std::unique_ptr<char[]> buffer_;
  FileHandle file_;
};

inline const std::vector<std::string> kNetExtensions = {".pbtxt", ".prototxt", ".txt", ".pb"};

// In lower case, with its dot.
DOPPIO_API std::string ExtensionOf(const std::filesystem::path& path);
// Fails if the name promises a well-known format, and not the one with these extensions.
DOPPIO_API void RefuseOtherExtensions(const std::filesystem::path& path,
                                      const std::vector<std::string>& own);

}  // namespace doppio::io
