#include "doppio/core/cuda/disk_cache.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iomanip>
#include <map>
#include <random>
#include <sstream>

#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

namespace fs = std::filesystem;

std::string Digest(std::string_view bytes) {
  return StrCat(std::hex, std::setfill('0'), std::setw(16), std::hash<std::string_view>{}(bytes));
}

fs::path FileName(std::string_view key) { return Digest(key) + ".kernel"; }

// An entry is this, then the value. The whole key is kept, so two keys of one digest cannot mix.
std::string Header(std::string_view key, std::string_view value) {
  return StrCat(Digest(value), "\n", key.size(), "\n", key);
}

fs::path Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Removes the entries that were used longest ago, down to `budget`. A draft is written in moments,
// so an old one is a killed process's.
void Tidy(const fs::path& folder, uintmax_t budget) {
  const auto limit = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::multimap<fs::file_time_type, fs::directory_entry, std::greater<>> entries;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".kernel") entries.emplace(entry.last_write_time(error), entry);
    if (entry.path().extension() == ".draft" && entry.last_write_time(error) < limit)
      fs::remove(entry, error);
  }
  uintmax_t total = 0;
  for (const auto& [time, entry] : entries) {
    const uintmax_t bytes = entry.file_size(error);
    if (error) continue;
    total += bytes;
    if (total > budget) fs::remove(entry, error);
  }
}

}  // namespace

DiskCache DiskCache::FromEnvironment() {
  if (const fs::path own = Variable("DOPPIO_CACHE_DIR"); !own.empty()) return DiskCache(own);
  if (const fs::path xdg = Variable("XDG_CACHE_HOME"); !xdg.empty()) {
    return DiskCache(xdg / "doppio");
  }
  const fs::path home = Variable("HOME");
  return DiskCache(home.empty() ? home : home / ".cache" / "doppio");
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(folder_ / FileName(key), std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const size_t header_size = Header(key, "").size();
  if (entry.size() < header_size) return std::nullopt;
  const std::string_view value = entry.substr(header_size);
  if (!entry.starts_with(Header(key, value))) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(folder_ / FileName(key), fs::file_time_type::clock::now(), ignored);
  return std::string(value);
}

void DiskCache::Store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  // The first store of a process tidies, and then one for each eighth of the budget.
  static std::atomic<uintmax_t> stored = UINTMAX_MAX / 2;
  stored += key.size() + value.size();
  if (stored > budget_ / 8) {
    stored = 0;
    Tidy(folder_, budget_ - budget_ / 8);
  }
  const fs::path path = folder_ / FileName(key);
  const fs::path draft = StrCat(path.native(), ".", std::random_device{}(), ".draft");
  std::ofstream file(draft, std::ios::binary);
  file << Header(key, value) << value;
  file.close();
  if (file) fs::rename(draft, path, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace doppio::cuda
