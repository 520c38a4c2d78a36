#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/output_file.h"

struct zip;

namespace doppio::io {

using ZipHandle = std::unique_ptr<zip, void (*)(zip*)>;

class ZipReader {
 public:
  struct Member {
    std::string name{};
    uint64_t bytes = 0;  // Unpacked.
    uint64_t index = 0;
  };

  explicit ZipReader(const std::filesystem::path& path);

  std::vector<Member> Members() const;
  // Passes the member's bytes to `read`, then checks their checksum.
  void Read(const Member& member, const std::function<void(ByteSource&)>& read) const;

 private:
  ZipHandle archive_;
};

struct ZipEntry {
  std::string name{};
  uint64_t bytes = 0;
  std::function<std::string_view()> next_piece{};  // Returns nothing at the end.
};

// Stores the entries uncompressed, and asks for their pieces in order.
void WriteZip(const std::vector<ZipEntry>& entries, OutputFile& file);

}  // namespace doppio::io
