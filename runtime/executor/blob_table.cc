#include "doppio/runtime/executor/blob_table.h"

#include <algorithm>
#include <utility>

namespace doppio {
namespace {

bool Suits(const Tensor& tensor, const Value& value, size_t alignment) {
  return tensor.defined() && tensor.spec() == value.spec && tensor.device() == value.device &&
         tensor.is_contiguous() && AlignmentOf(tensor.raw_data()) >= alignment;
}

bool IsReusable(const Tensor& tensor, const Value& value) {
  return Suits(tensor, value, kAlignment) && tensor.is_unique();
}

}  // namespace

BlobTable::BlobTable(const CheckedNet& net, DeviceQueues& queues)
    : net_(net), queues_(queues), entries_(net.num_blobs()) {}

void BlobTable::Attach(BlobStore& store) {
  if (store.stamp() != stamp_) Look(store, false);
}

void BlobTable::AttachShared(BlobStore& store) {
  if (store.stamp() != stamp_) Look(store, true);
}

void BlobTable::Look(BlobStore& store, bool is_shared) {
  std::vector<bool> kept(entries_.size(), net_.options().keep_all || net_.outputs().empty());
  for (const BlobId blob : net_.outputs()) kept[blob] = true;
  for (const std::string& name : net_.made_once()) kept[net_.FindBlob(name)] = true;
  for (BlobId blob = 0; blob < std::ssize(entries_); ++blob) {
    Entry& entry = entries_[blob];
    const std::string& name = net_.name(blob);
    entry.current = entry.source = store.Find(name);
    entry.source_is_shared = is_shared || !store.Owns(name, entry.source);
    kept[blob] = net_.is_written(blob) && (kept[blob] || (!is_shared && entry.source != nullptr));
    entry.target = kept[blob] && !is_shared ? &store.Own(name) : &entry.local;
  }
  if (kept_ == nullptr || *kept_ != kept)
    kept_ = std::make_shared<std::vector<bool>>(std::move(kept));
  has_all_feeds_ =
      std::ranges::all_of(net_.feeds(), [&](BlobId b) { return entries_[b].source != nullptr; });
  if (!is_shared) store.NoteNet(net_.blob_names());
  store_ = &store;
  is_shared_ = is_shared;
  stamp_ = store.stamp();
}

void BlobTable::Rewind() {
  for (const BlobId blob : touched_) entries_[blob].current = entries_[blob].source;
  touched_.clear();
}

void BlobTable::Override(BlobId blob, const Tensor& tensor) {
  Entry& entry = entries_[blob];
  entry.given.Set(tensor);
  entry.current = &entry.given;
  touched_.push_back(blob);
}

void BlobTable::Pin(BlobId blob, const Tensor& tensor) {
  if (!entries_[blob].pinned.defined()) entries_[blob].pinned = tensor;
  touched_.push_back(blob);
}

void BlobTable::Offer(BlobId blob, const Room& room, const Tensor& memory) {
  entries_[blob].room = room;
  entries_[blob].room_memory = memory;
}

void BlobTable::Release() {
  for (const BlobId blob : touched_) {
    Entry& entry = entries_[blob];
    entry.given.blob = {};
    // A dynamic operator may have passed the caller's memory on.
    const bool is_borrowed =
        entry.local.blob.is_tensor() && entry.local.blob.tensor().is_borrowed();
    const bool was_lent = std::exchange(entry.lies_in_a_room, false) || entry.pinned.defined();
    if (was_lent) entry.spare = {};
    if (was_lent || is_borrowed) entry.local.blob = {};
    entry.pinned = entry.room_memory = {};
    entry.room = {};
  }
  Rewind();
}

void BlobTable::RequireFeeds() const {
  if (has_all_feeds_) return;
  std::vector<BlobId> missing;
  for (const BlobId blob : net_.feeds()) {
    if (entries_[blob].current == nullptr) missing.push_back(blob);
  }
  if (!missing.empty()) net_.FailMissing(missing, store_->Names());
}

std::optional<int64_t> BlobTable::ReadCount(BlobId blob) {
  const Blob& found = Read(blob);
  if (!found.is_tensor() || found.tensor().device().is_cpu()) return CountIn(found);
  Slot& slot = *entries_[blob].current;
  if (slot.count) return slot.count;
  const std::optional<int64_t> count = CountIn(ReadValues(blob));
  if (!is_shared_) slot.count = count;
  return count;
}

Steadiness BlobTable::SteadinessOf(BlobId blob) const {
  if (!is_shared_) return Steadiness::kUnknown;
  return entries_[blob].current == entries_[blob].source ? Steadiness::kSteady
                                                         : Steadiness::kChanges;
}

const Tensor& BlobTable::On(BlobId blob, Device device) {
  const Entry& entry = entries_[blob];
  Slot& slot = *entry.current;
  const Tensor& tensor = slot.blob.tensor();
  if (tensor.device() == device) return tensor;

  const std::lock_guard lock(slot.mirror_mutex);
  auto mirror = std::ranges::find(slot.mirrors, device, &Slot::Mirror::device);
  if (mirror == slot.mirrors.end()) mirror = slot.mirrors.insert(mirror, {device});
  if (mirror->version == slot.version) return mirror->tensor;
  Tensor& copy = mirror->tensor;
  if (!copy.defined() || copy.spec() != tensor.spec() || !copy.is_unique()) {
    copy = {};
    copy = Tensor(tensor.spec(), device);
  }
  queues_.Copy(tensor, copy);
  if (&slot == entry.source && entry.source_is_shared) queues_.Wait();  // Others use other streams.
  mirror->version = slot.version;
  return copy;
}

void* BlobTable::Acquire(BlobId blob, const Value& value, bool may_overwrite, bool is_last_write) {
  Entry& entry = entries_[blob];
  const Blob& old = entry.target->blob;
  entry.writes_in_place = false;
  if (value.appends_to != kNoBlob) {
    entry.lies_in_a_room = true;
    entry.spare = entries_[value.appends_to].room_memory.View(value.spec, value.strides);
    touched_.push_back(blob);
  } else if (is_last_write && Suits(entry.pinned, value, kFeedAlignment)) {
    entry.spare = entry.pinned;
  } else if ((may_overwrite || entry.current != entry.target) && old.is_tensor() &&
             IsReusable(old.tensor(), value)) {
    entry.writes_in_place = true;
    return old.tensor().raw_data();
  } else if (!IsReusable(entry.spare, value)) {
    entry.spare = {};
    entry.spare = Tensor(value.spec, value.device);
  }
  return entry.spare.raw_data();
}

void BlobTable::Commit(BlobId blob, int64_t increment) {
  const Entry& entry = entries_[blob];
  const std::optional<int64_t> count = increment != 0 ? entry.current->count : std::nullopt;
  CommitMemory(blob);
  if (count) entry.target->count = static_cast<uint64_t>(*count) + increment;
}

void BlobTable::CommitMemory(BlobId blob) {
  Entry& entry = entries_[blob];
  const Blob old = entry.target->blob;
  if (entry.writes_in_place) return Write(blob, old);
  Tensor written = std::exchange(entry.spare, {});
  // The two take turns from now on, if whoever holds the old one lets go of it.
  if (old.is_tensor() && !old.tensor().is_borrowed() && old.tensor().spec() == written.spec() &&
      old.tensor().device() == written.device()) {
    entry.spare = old.tensor();
  }
  Write(blob, std::move(written));
}

void BlobTable::HoldOldState(BlobId blob) {
  Entry& entry = entries_[blob];
  if (net_.is_state(blob) && entry.target != &entry.local && !std::exchange(entry.is_held, true))
    old_state_.emplace_back(blob, entry.target->blob);
}

void BlobTable::AcceptNewState() {
  for (const auto& held : old_state_) entries_[held.first].is_held = false;
  old_state_.clear();
}

void BlobTable::RestoreOldState() {
  for (auto& [blob, old] : old_state_) entries_[blob].target->Set(std::move(old));
  if (!old_state_.empty()) store_->Touch();
  AcceptNewState();
}

void BlobTable::Replace(BlobId blob, Blob value) {
  HoldOldState(blob);
  Entry& entry = entries_[blob];
  // A batch that the net goes on to overwrite on a GPU keeps its address there from run to run.
  const Blob& old = entry.target->blob;
  if (old.is_tensor() && value.is_tensor() && old.tensor().device() != value.tensor().device() &&
      !entry.spare.defined() && old.tensor().is_unique()) {
    entry.spare = old.tensor();
  }
  Write(blob, std::move(value));
}

void BlobTable::Replace(const std::string& name, Blob value) {
  const BlobId blob = net_.FindBlob(name);
  if (blob != kNoBlob) Write(blob, value);
  if (is_shared_) return;
  store_->Own(name).Set(std::move(value));
  store_->Touch();
}

void BlobTable::Write(BlobId blob, Blob value) {
  Entry& entry = entries_[blob];
  if (entry.target != &entry.local && entry.target->blob.empty()) store_->Touch();
  entry.target->Set(std::move(value));
  if (entry.current != entry.target) touched_.push_back(blob);
  entry.current = entry.target;
}

}  // namespace doppio
