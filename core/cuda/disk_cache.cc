#include "doppio/core/cuda/disk_cache.h"

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iomanip>
#include <mutex>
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

// A draft is written in moments, so an old one is a killed process's.
void RemoveOldDrafts(const fs::path& folder) {
  const auto limit = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".draft" && entry.last_write_time(error) < limit)
      fs::remove(entry, error);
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
  return std::string(value);
}

void DiskCache::Store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  static std::once_flag once;
  std::call_once(once, RemoveOldDrafts, folder_);
  const fs::path path = folder_ / FileName(key);
  const fs::path draft = StrCat(path.native(), ".", std::random_device{}(), ".draft");
  std::ofstream file(draft, std::ios::binary);
  file << Header(key, value) << value;
  file.close();
  if (file) fs::rename(draft, path, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace doppio::cuda
