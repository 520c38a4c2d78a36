#include "doppio/runtime/training/lender.h"

#include <algorithm>

namespace doppio {
namespace {

using Item = Loan::Item;

bool IsLent(Scope& scope, const std::string& name) {
  const Scope* owner = scope.OwnerOf(name);
  return owner != nullptr && owner->lent.contains(name);
}

Slot& Put(Scope& scope, const std::string& name, Blob blob) {
  Scope* owner = scope.OwnerOf(name);
  BlobStore& store = *(owner != nullptr ? owner : &scope)->store;
  Slot& slot = store.Own(name);
  if (slot.blob.empty()) store.Touch();
  slot.Set(std::move(blob));
  return slot;
}

// A blob that has not changed keeps its version, and so its packed form and its copy on a GPU.
void Fill(Loan& loan, Item& item, const Slot* from) {
  if (item.was_there != (from != nullptr)) loan.workspace.store().Touch();
  if (from == nullptr) return;
  const std::pair origin(from->id, from->version);
  if (std::exchange(item.origin, origin) != origin) ++item.slot->version;
  item.slot->blob = from->blob;
  item.slot->count = from->count;
}

bool TryToCount(Scope& owner, const Item& item) {
  const std::optional<int64_t> count = CountIn(item.slot->blob);
  if (!count || item.slot->blob.tensor().dtype() != DType::kInt64) return false;
  Tensor counted(item.slot->blob.tensor().spec());
  *counted.data<int64_t>() = static_cast<int64_t>(static_cast<uint64_t>(*count) + item.increment);
  Put(owner, item.name, counted);
  return true;
}

void LendItem(Scope& scope, Loan& loan, Item& item, bool is_concurrent) {
  // A net keeps a blob that it only writes if the blob is there.
  Scope* owner = item.is_read || loan.is_new ? scope.OwnerOf(item.name) : nullptr;
  if (item.is_read || owner != nullptr) {
    Fill(loan, item, owner != nullptr ? owner->store->Find(item.name) : nullptr);
  }
  item.version_before = item.slot->version;
  item.is_counted =
      is_concurrent && item.increment != 0 && owner != nullptr && TryToCount(*owner, item);
  if (owner == nullptr || !item.is_read || !item.is_written || item.is_counted) return;
  Slot& home = owner->store->Own(item.name);
  home.blob = {};  // The net now holds the only handle, and can work in place.
  owner->lent.insert(item.name);
  item.lender = owner;
  item.lender_version = home.version;
}

void TakeItemBack(Scope& scope, Item& item) {
  bool is_news = item.slot->version != item.version_before;
  if (item.is_counted) item.origin = {};
  if (item.lender != nullptr) {
    Slot& home = item.lender->store->Own(item.name);
    // If another net has overwritten it meanwhile, that one counts as the later.
    if (home.version != item.lender_version) {
      is_news = false;
    } else if (!is_news) {
      home.blob = item.slot->blob;
    }
  }
  if (is_news && !item.is_counted) {
    Slot& slot = Put(scope, item.name, item.slot->blob);
    slot.count = item.slot->count;
    item.origin = {slot.id, slot.version};
  }
  if (Scope* lender = std::exchange(item.lender, nullptr)) lender->lent.erase(item.name);
  if (item.is_read) {
    item.was_there = !item.slot->blob.empty();
    item.slot->blob = {};
  }
}

void TakeUnlistedBlobs(Scope& scope, Loan& loan) {
  for (const std::string& name : loan.workspace.Names()) {
    if (std::ranges::count(loan.items, name, &Item::name) > 0) continue;
    Put(scope, name, loan.workspace.Get(name));
    loan.workspace.Remove(name);
  }
}

}  // namespace

Scope* Scope::OwnerOf(const std::string& name) {
  if (store->Find(name) != nullptr || lent.contains(name)) return this;
  return parent != nullptr ? parent->OwnerOf(name) : nullptr;
}

// `may_go` is given the end of the line ahead.
template <class Predicate>
void Lender::WaitInLine(std::unique_lock<std::mutex>& lock, const NameSet& reads,
                        Predicate may_go) {
  if (may_go(line_.end())) return;
  const auto place = line_.insert(line_.end(), &reads);
  changed_.wait(lock, [&] { return may_go(place); });
  line_.erase(place);
  changed_.notify_all();
}

void Lender::Lend(Scope& scope, Loan& loan, bool is_concurrent) {
  std::unique_lock lock(mutex_);
  // A net that updates a blob over and over must not starve one that waits for it.
  const auto is_free = [&](const Item& item, auto place) {
    const auto needs_it = [&](const NameSet* reads) { return reads->contains(item.name); };
    return !item.is_read ||
           (!IsLent(scope, item.name) && (!item.is_written || item.increment != 0 ||
                                          std::none_of(line_.begin(), place, needs_it)));
  };
  if (is_concurrent) {
    WaitInLine(lock, loan.reads, [&](auto place) {
      return std::ranges::all_of(loan.items,
                                 [&](const Item& item) { return is_free(item, place); });
    });
  }
  for (Item& item : loan.items) LendItem(scope, loan, item, is_concurrent);
  loan.is_new = false;
}

void Lender::TakeBack(Scope& scope, Loan& loan) {
  const std::lock_guard lock(mutex_);
  for (Item& item : loan.items) TakeItemBack(scope, item);
  if (loan.loads_any_blob) TakeUnlistedBlobs(scope, loan);
  changed_.notify_all();
}

Blob Lender::Read(Scope& scope, const std::string& name) {
  std::unique_lock lock(mutex_);
  if (IsLent(scope, name)) WaitInLine(lock, {name}, [&](auto) { return !IsLent(scope, name); });
  Scope* owner = scope.OwnerOf(name);
  return owner != nullptr ? owner->store->Find(name)->blob : Blob();
}

}  // namespace doppio
