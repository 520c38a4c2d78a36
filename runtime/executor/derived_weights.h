#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/device_queues.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Packed and folded weights. Executables for other shapes, and sessions on other threads, share
// each.
class DerivedWeights {
  struct Result {
    std::vector<std::pair<uint64_t, uint64_t>> versions{};  // The slot and version of each blob.
    Tensor tensor{};
    bool is_valid = false;
  };
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<Result> result;
  };

 public:
  // One session's hold on one of them.
  class Handle {
   public:
    explicit Handle(std::shared_ptr<Entry> entry) : entry_(std::move(entry)) {}

    // Derives it again if one of its blobs has been fed or written since. It is undefined after
    // kUnsafeFold.
    const Tensor& Get(const CheckedNet& net, const Graph& graph,
                      const Graph::Derivation& derivation, const BlobTable& blobs,
                      DeviceQueues& queues);

   private:
    std::shared_ptr<Entry> entry_;
    std::shared_ptr<const Result> result_;
  };

  Handle Find(const Graph::Derivation& derivation);
  // Those that there are now outlive their executables.
  void KeepForGood();

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::weak_ptr<Entry>> entries_;
  size_t next_sweep_ = 0;  // At this many entries, those that nobody holds are dropped.
  std::vector<std::shared_ptr<Entry>> kept_;
};

// The filters that no operator of the net reads but through this graph's derivations, and only
// together with other weights.
std::vector<BlobId> OnlyDerivedFrom(const CheckedNet& net, const Graph& graph,
                                    const BlobReader& blobs);

}  // namespace doppio
