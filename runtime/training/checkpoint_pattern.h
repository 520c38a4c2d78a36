#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// Checkpoint's `db`, such as "ck_%05d.db". It takes printf's spellings of one whole number, and
// never reaches printf.
class CheckpointPattern {
 public:
  explicit CheckpointPattern(std::string_view text);

  std::filesystem::path Format(int64_t count) const;
  // The files that there are, from the highest count down.
  std::vector<std::filesystem::path> Files() const;

 private:
  std::string before_;
  std::string after_;
  bool has_number_ = false;
  char fill_ = ' ';
  int width_ = 0;
};

}  // namespace doppio
