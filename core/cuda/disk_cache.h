#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace doppio::cuda {

// A folder of values by key, which threads and processes may share. It never fails: an entry that
// is damaged or cannot be written is a miss.
class DiskCache {
 public:
  // With an empty path it keeps nothing.
  explicit DiskCache(std::filesystem::path folder = {}, uintmax_t budget = 256 << 20)
      : folder_(std::move(folder)), budget_(budget) {}
  // $DOPPIO_CACHE_DIR, else $XDG_CACHE_HOME/doppio, else ~/.cache/doppio.
  static DiskCache FromEnvironment();

  const std::filesystem::path& folder() const { return folder_; }
  std::optional<std::string> Find(std::string_view key) const;
  void Store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path folder_;
  uintmax_t budget_;  // In bytes.
};

}  // namespace doppio::cuda
