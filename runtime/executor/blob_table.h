#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "doppio/runtime/executor/blob_store.h"
#include "doppio/runtime/executor/device_queues.h"
#include "doppio/runtime/executor/executable.h"

namespace doppio {

// Where one session reads and writes each blob of its net. Names are looked up when the workspace
// has changed, not on each run.
class BlobTable final : public BlobReader {
 public:
  BlobTable(const CheckedNet& net, DeviceQueues& queues);

  // The blobs that are kept go to the store; the others stay here.
  void Attach(BlobStore& store);
  // Nothing goes to the store, which other sessions read too.
  void AttachShared(BlobStore& store);

  // Starts a run from the store's blobs.
  void Rewind();
  // For this run: hides the store's blob, and names memory for an output.
  void Override(BlobId blob, const Tensor& tensor);
  void Pin(BlobId blob, const Tensor& tensor);
  // After Override: the tensor is the start of `memory`, which goes on along the room's axis.
  void Offer(BlobId blob, const Room& room, const Tensor& memory);
  // Lets go of the tensors that those three were given.
  void Release();
  void RequireFeeds() const;

  const KeptBlobs& kept() const { return kept_; }
  const Blob& Read(BlobId blob) const override {
    const Slot* slot = entries_[blob].current;
    return slot != nullptr ? slot->blob : nothing_;
  }
  Tensor ReadValues(BlobId blob) override { return On(blob, kCpu).Contiguous(); }
  // The value of one integer, if the blob is that. Following a counter, it waits for a GPU once.
  std::optional<int64_t> ReadCount(BlobId blob);
  Steadiness SteadinessOf(BlobId blob) const override;
  Room RoomOf(BlobId blob) const override {
    return is_overridden(blob) ? entries_[blob].room : Room();
  }
  bool is_overridden(BlobId blob) const { return entries_[blob].current == &entries_[blob].given; }
  bool WasWritten(BlobId blob) const { return entries_[blob].current == entries_[blob].target; }
  const Slot& slot(BlobId blob) const { return *entries_[blob].current; }
  // The blob's tensor on a device: as it is, or a contiguous copy that lasts until it changes.
  const Tensor& On(BlobId blob, Device device);

  // Memory for a blob that is about to be written. It is that of an earlier run if nobody else
  // holds it. Commit then makes it the blob.
  void* Acquire(BlobId blob, const Value& value, bool may_overwrite, bool is_last_write);
  void Commit(BlobId blob, int64_t increment);
  // For a dynamic operator. The name need not be one of the net's.
  void Replace(BlobId blob, Blob value);
  void Replace(const std::string& name, Blob value);

  // Keeps hold of what a blob of the net's state is now, which nothing then writes over. One of the
  // other two ends that: the run has written all its state, or has failed first.
  void HoldOldState(BlobId blob);
  void AcceptNewState();
  void RestoreOldState();

 private:
  struct Entry {
    Slot* source = nullptr;  // Before the run.
    Slot* current = nullptr;
    Slot* target = nullptr;
    bool source_is_shared = false;
    bool writes_in_place = false;
    bool is_held = false;
    bool lies_in_a_room = false;
    Slot local;
    Slot given;
    Tensor spare;
    Tensor pinned;
    Room room;
    Tensor room_memory;
  };

  void Look(BlobStore& store, bool is_shared);
  void CommitMemory(BlobId blob);
  void Write(BlobId blob, Blob value);

  const CheckedNet& net_;
  DeviceQueues& queues_;
  BlobStore* store_ = nullptr;
  BlobStore::Stamp stamp_;
  const Blob nothing_;
  KeptBlobs kept_;
  bool is_shared_ = false;
  bool has_all_feeds_ = false;
  std::vector<Entry> entries_;
  std::vector<std::pair<BlobId, Blob>> old_state_;
  std::vector<BlobId> touched_;  // Those whose `current` may not be their `source`.
};

}  // namespace doppio
