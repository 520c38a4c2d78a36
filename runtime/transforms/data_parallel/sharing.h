#pragma once

#include <map>
#include <vector>

#include "doppio/runtime/transforms/data_parallel/batch.h"

namespace doppio::distributed {

// What the ranks must share so that each takes the same step.
class Sharing {
 public:
  enum class Kind : uint8_t { kGradient, kLoss, kMean, kSparseValues, kSparseIndices };

  Sharing(const BlobVersions& flow, const Roles& roles, const Batch& batch,
          const DataParallelOptions& options);

  // By version.
  const std::map<int, Kind>& kinds() const { return kinds_; }
  bool IsGathered(int version) const;
  bool IsReduced(int version) const { return kinds_.contains(version) && !IsGathered(version); }
  // Whether the ranks may have different numbers of its rows.
  bool IsRagged(int version) const { return is_ragged_[version]; }
  // Whether the operator reads this rank's rows of the version in place of the whole batch.
  bool TakesRows(int op, int version) const;
  // Whether it is a random operator that must draw the same numbers on every rank.
  bool IsSameOnEveryRank(int op) const;

  // State that is written from one rank's rows, and is not combined.
  Strings DriftingState() const;
  // Losses that are plainly sums over the batch.
  Strings SummedLosses() const;

 private:
  void FindSourcesOfBatch();
  void FindLocalVersions();
  bool ReadsLocal(int op) const;
  void FindSparseGradient(int op);
  void FindMetrics(int op);
  void AddNamed(const Strings& blobs, Kind kind);
  int FirstGradient(int op) const;

  const BlobVersions& flow_;
  const Roles& roles_;
  const Batch& batch_;
  const bool is_sharded_;
  std::map<int, Kind> kinds_;
  std::vector<bool> makes_batch_;  // By operator.
  std::vector<bool> is_local_;     // By version: it differs from rank to rank.
  std::vector<bool> is_ragged_;
};

}  // namespace doppio::distributed
