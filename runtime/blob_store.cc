#include "doppio/runtime/blob_store.h"

#include <algorithm>
#include <atomic>

namespace doppio {

uint64_t NextSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

Slot* BlobStore::Find(std::string_view name) {
  const auto own = slots_.find(name);
  if (own != slots_.end() && !own->second.blob.empty()) return &own->second;
  return parent_ != nullptr ? parent_->Find(name) : nullptr;
}

bool BlobStore::Owns(std::string_view name, const Slot* slot) const {
  const auto own = slots_.find(name);
  return own != slots_.end() && &own->second == slot;
}

void BlobStore::Remove(std::string_view name) {
  if (const auto own = slots_.find(name); own != slots_.end()) slots_.erase(own);
  Touch();
}

std::vector<std::string> BlobStore::Names() const {
  std::vector<std::string> names;
  if (parent_ != nullptr) names = parent_->Names();
  for (const auto& [name, slot] : slots_) {
    if (!slot.blob.empty()) names.push_back(name);
  }
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

BlobStore::Stamp BlobStore::stamp() const {
  return {id_, parent_ != nullptr ? std::max(changed_, parent_->stamp().second) : changed_};
}

void BlobStore::NoteNet(const NameList& blobs) {
  constexpr size_t kNetsRemembered = 8;
  if (std::ranges::count(nets_, blobs) == 0) nets_.push_back(blobs);
  if (nets_.size() > kNetsRemembered) nets_.pop_front();
}

bool BlobStore::WasInANet(std::string_view name) const {
  return std::ranges::any_of(nets_,
                             [&](const NameList& net) { return std::ranges::count(*net, name); });
}

}  // namespace doppio
