#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "doppio/runtime/executor/blob_store.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

using NameSet = std::unordered_set<std::string>;

// The plan's workspace, or that of a step with create_workspace. As in Caffe2, a write goes to the
// nearest scope that has the blob.
struct Scope {
  Scope* parent = nullptr;
  Workspace own{};
  BlobStore* store = &own.store();
  NameSet lent{};  // The blobs that a running net is updating.

  // Null if there is no such blob.
  Scope* OwnerOf(const std::string& name);
};

// One net's own workspace, for when it cannot run straight on the plan's.
struct Loan {
  struct Item {
    std::string name{};
    Slot* slot = nullptr;
    bool is_read = false;
    bool is_written = false;
    int64_t increment = 0;  // If the net only counts it up.

    std::pair<uint64_t, uint64_t> origin{};  // The id and version of the slot that it came from.
    bool was_there = false;
    // While the net runs.
    uint64_t version_before = 0;
    bool is_counted = false;  // The scope already holds the new count.
    Scope* lender = nullptr;
    uint64_t lender_version = 0;
  };

  Workspace workspace{};
  std::vector<Item> items{};
  NameSet reads{};
  bool loads_any_blob = false;
  bool is_new = true;
};

// Hands blobs to the nets of concurrent steps and takes their results, so that no two threads ever
// touch one blob. A net takes away the blobs that it updates, and whoever needs those waits. What
// it only reads it shares, and a later writer gets other memory. Nothing is copied.
class Lender {
 public:
  // With `is_concurrent`, counters are counted up here, and keep nobody waiting.
  void Lend(Scope& scope, Loan& loan, bool is_concurrent);
  void TakeBack(Scope& scope, Loan& loan);
  // Empty if there is no such blob.
  Blob Read(Scope& scope, const std::string& name);

 private:
  template <class Predicate>
  void WaitInLine(std::unique_lock<std::mutex>& lock, const NameSet& reads, Predicate may_go);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<const NameSet*> line_;  // What each waiting thread needs, in order of arrival.
};

}  // namespace doppio
