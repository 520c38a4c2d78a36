#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "doppio/runtime/executor/derived_weights.h"
#include "doppio/runtime/executor/executable.h"
#include "doppio/runtime/executor/recently_used.h"
#include "doppio/runtime/executor/structures.h"

namespace doppio {

// A checked net and its executables, which the sessions of a Runner or a Predictor share.
class ExecutableCache {
 public:
  ExecutableCache(Net net, Options options, size_t output_alignment)
      : net_(std::move(net), std::move(options)), output_alignment_(output_alignment) {}

  const CheckedNet& net() const { return net_; }
  DerivedWeights& derived() { return derived_; }

  // No lock is held while it compiles, so two callers may both compile one.
  std::shared_ptr<const Executable> Get(int begin, const KeptBlobs& kept, BlobReader& blobs,
                                        Folding folding);

  // One more executable of the same stretch as `earlier`, which the cache does not keep.
  std::shared_ptr<const Executable> Follow(const Executable& earlier, const KeptBlobs& kept,
                                           BlobReader& blobs);

  // The bytes that a cache of what is made from this graph's stretch may hold.
  size_t BudgetOf(const Graph& graph) const;

 private:
  // What has been compiled from one operator on, for one set of kept blobs and one folding.
  struct Stretch {
    KeptBlobs kept;
    Folding folding;
    std::mutex mutex{};
    RecentlyUsed<std::shared_ptr<const Executable>> executables{};
    Structures structures{};
    std::vector<BlobId> refuted{};
  };

  std::shared_ptr<Stretch> StretchAt(int begin, const KeptBlobs& kept, Folding folding);
  std::shared_ptr<const Executable> Make(int begin, Stretch& stretch, const Executable* earlier,
                                         BlobReader& blobs);

  const CheckedNet net_;
  const size_t output_alignment_;
  DerivedWeights derived_;
  std::mutex mutex_;
  std::unordered_map<int, RecentlyUsed<std::shared_ptr<Stretch>, 4>> stretches_;
};

}  // namespace doppio
