#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/core/blob.h"

namespace doppio {

// A number that no earlier call in this process has returned, and greater than all of those.
uint64_t NextSerial();

// The value of one int32 or int64, on any device that has finished writing it.
std::optional<int64_t> CountIn(const Blob& blob);

// Holds a blob, and its copies on other devices.
struct Slot {
  struct Mirror {
    Device device{};
    Tensor tensor{};
    uint64_t version = 0;
  };

  const uint64_t id = NextSerial();
  Blob blob;
  uint64_t version = 0;          // Rises each time the blob is fed or written.
  std::optional<int64_t> count;  // The value of a counter on a GPU, if the host has kept up.
  std::mutex mirror_mutex;
  std::list<Mirror> mirrors;  // A list, since other threads hold references into it.

  void Set(Blob value) {
    blob = std::move(value);
    count.reset();
    ++version;
  }
};

// What is inside a Workspace. An empty slot counts as no blob.
class BlobStore {
 public:
  using NameList = std::shared_ptr<const std::vector<std::string>>;
  // Differs whenever a name may have come to mean another slot, or none.
  using Stamp = std::pair<uint64_t, uint64_t>;

  explicit BlobStore(std::shared_ptr<BlobStore> parent) : parent_(std::move(parent)) {}

  // Here or in a parent; null if there is no such blob.
  Slot* Find(std::string_view name);
  // This store's own slot, which is created if need be. Call Touch after filling an empty one.
  Slot& Own(const std::string& name) { return slots_[name]; }
  bool Owns(std::string_view name, const Slot* slot) const;
  // Whether a net was to write the blob here, and has not.
  bool Awaits(std::string_view name) const { return slots_.contains(name); }
  void Remove(std::string_view name);
  std::vector<std::string> Names() const;

  // Moves a large tensor that nobody else holds to a temporary file, where it takes memory only
  // while it is read. Returns whether it did.
  bool PageOut(std::string_view name);

  void Touch() { changed_ = NextSerial(); }
  Stamp stamp() const;

  // Remembers the blobs of the last few nets that ran here, to say why one of them is missing.
  void NoteNet(const NameList& blobs);
  bool WasInANet(std::string_view name) const;

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view name) const { return std::hash<std::string_view>()(name); }
  };

  const std::shared_ptr<BlobStore> parent_;
  const uint64_t id_ = NextSerial();
  uint64_t changed_ = id_;
  std::unordered_map<std::string, Slot, Hash, std::equal_to<>> slots_;
  std::deque<NameList> nets_;
};

}  // namespace doppio
