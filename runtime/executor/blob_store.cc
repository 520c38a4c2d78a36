#include "doppio/runtime/executor/blob_store.h"

#include <algorithm>
#include <atomic>

#include "doppio/core/tensor/mapped.h"

namespace doppio {

uint64_t NextSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::optional<int64_t> CountIn(const Blob& blob) {
  if (!blob.is_tensor() || blob.tensor().size() != 1) return std::nullopt;
  const Tensor& tensor = blob.tensor();
  if (tensor.dtype() == DType::kInt64) return *tensor.To(kCpu).data<int64_t>();
  if (tensor.dtype() == DType::kInt32) return *tensor.To(kCpu).data<int32_t>();
  return std::nullopt;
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

bool BlobStore::PageOut(std::string_view name) {
  const auto own = slots_.find(name);
  if (own == slots_.end() || !own->second.blob.is_tensor()) return false;
  Slot& slot = own->second;
  slot.mirrors.clear();
  const Tensor& tensor = slot.blob.tensor();
  if (!tensor.is_unique()) return false;
  // Under the same version, so nothing is derived again.
  slot.blob = PagedOut(tensor);
  return slot.blob.tensor().is_borrowed();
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
