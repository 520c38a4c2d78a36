#include "doppio/runtime/transforms/data_parallel/sharing.h"

#include <algorithm>

#include "doppio/runtime/graph/operator_table.h"

namespace doppio::distributed {
namespace {

using Role = Roles::Role;

bool Has(const Operator& op, bool SchemaInfo::* property) {
  const SchemaInfo* schema = FindSchema(op);
  return schema != nullptr && schema->*property;
}

bool IsZero(const Operator& op, std::string_view argument) {
  const auto found = op.arguments.find(argument);
  return found == op.arguments.end() || found->second == ArgumentValue(0) ||
         found->second == ArgumentValue(0.0F);
}

// The ones from which a backward pass starts, in the shape of the loss.
bool IsSeed(const BlobVersions& flow, const Roles& roles, int op) {
  const Operator& def = flow.net.operators[op];
  const bool is_fill =
      def.type == "OnesLike" || (def.type == "ConstantFill" && !IsZero(def, "value"));
  if (!is_fill || def.inputs.size() != 1 || def.outputs.size() != 1) return false;
  const std::vector<int>& readers = flow.versions[flow.writes[op][0]].readers;
  return !readers.empty() &&
         std::ranges::all_of(readers, [&](int r) { return roles.of(r) == Role::kBackward; });
}

}  // namespace

Sharing::Sharing(const BlobVersions& flow, const Roles& roles, const Batch& batch,
                 const DataParallelOptions& options)
    : flow_(flow),
      roles_(roles),
      batch_(batch),
      is_sharded_(options.is_sharded),
      makes_batch_(flow.net.operators.size()),
      is_local_(flow.versions.size()),
      is_ragged_(flow.versions.size()) {
  FindSourcesOfBatch();
  FindLocalVersions();
  for (int op = 0; op < std::ssize(flow.net.operators); ++op) {
    if (roles.of(op) == Role::kUpdate) FindSparseGradient(op);
    FindMetrics(op);
  }
  AddNamed(options.metrics, Kind::kMean);
  AddNamed(options.gradients, Kind::kGradient);
  for (int v = 0; v < std::ssize(flow.versions); ++v) {
    const auto updates = [&](int op) { return roles.of(op) == Role::kUpdate; };
    if (roles.IsFromBackwardPass(v) && std::ranges::any_of(flow.versions[v].readers, updates)) {
      kinds_.emplace(v, Kind::kGradient);
    }
  }
  FindLocalVersions();  // Again, now that some are known to be shared.
}

bool Sharing::IsGathered(int version) const {
  const auto found = kinds_.find(version);
  return found != kinds_.end() &&
         (found->second == Kind::kSparseValues || found->second == Kind::kSparseIndices);
}

bool Sharing::TakesRows(int op, int version) const {
  return batch_.versions.contains(version) && (batch_.takes_rows[op] || ReadsLocal(op));
}

bool Sharing::IsSameOnEveryRank(int op) const {
  return Has(flow_.net.operators[op], &SchemaInfo::random) &&
         ((makes_batch_[op] && !is_sharded_) || !roles_.IsInPass(op));
}

void Sharing::FindSourcesOfBatch() {
  for (auto v = static_cast<int>(flow_.versions.size()); v-- > 0;) {
    const BlobVersion& version = flow_.versions[v];
    const auto makes_batch = [&](int op) { return static_cast<bool>(makes_batch_[op]); };
    if (version.writer >= 0 &&
        (batch_.versions.contains(v) || std::ranges::any_of(version.readers, makes_batch))) {
      makes_batch_[version.writer] = true;
    }
  }
}

bool Sharing::ReadsLocal(int op) const {
  return std::ranges::any_of(flow_.reads[op], [&](int v) {
    const bool is_shared =
        IsGathered(v) ? roles_.of(op) == Role::kUpdate : IsReduced(v) && !roles_.IsInPass(op);
    return !is_shared && (is_local_[v] || (batch_.versions.contains(v) && batch_.takes_rows[op]));
  });
}

void Sharing::FindLocalVersions() {
  for (const int v : batch_.versions) is_ragged_[v] = is_sharded_;
  for (int op = 0; op < std::ssize(flow_.net.operators); ++op) {
    const Operator& def = flow_.net.operators[op];
    const bool reads_local = ReadsLocal(op);
    const bool is_local = reads_local || batch_.readers.contains(op) ||
                          (Has(def, &SchemaInfo::random) && !IsSameOnEveryRank(op));
    const bool is_ragged = (reads_local && Has(def, &SchemaInfo::dynamic)) ||
                           std::ranges::any_of(flow_.reads[op], [&](int v) { return IsRagged(v); });
    for (const int v : flow_.writes[op]) {
      is_local_[v] = is_local;
      if (is_ragged) is_ragged_[v] = true;
    }
  }
}

int Sharing::FirstGradient(int op) const {
  const auto found =
      std::ranges::find_if(flow_.reads[op], [&](int v) { return roles_.IsFromGradient(v); });
  return found != flow_.reads[op].end() ? *found : -1;
}

// Both halves are gathered as they leave the passes, so that what the optimizer then does to them,
// such as merging repeated rows or clipping, sees the whole batch.
void Sharing::FindSparseGradient(int op) {
  const Operator& def = flow_.net.operators[op];
  const std::optional<int> input = InputNamed(def, "indices");
  const bool reads_rows = IsWeightInput(def, 0) && roles_.IsFromGradient(flow_.reads[op][0]);
  if (!input || reads_rows) return;
  const auto writer = [&](int v) { return flow_.versions[v].writer; };
  const auto is_prepared = [&](int v) {
    return writer(v) >= 0 && roles_.of(writer(v)) == Role::kUpdate &&
           !flow_.reads[writer(v)].empty();
  };
  int indices = flow_.reads[op][*input];
  const auto gradient = std::ranges::find_if(
      flow_.reads[op], [&](int v) { return v != indices && roles_.IsFromGradient(v); });
  if (gradient == flow_.reads[op].end()) return;
  int values = *gradient;
  while (is_prepared(indices)) indices = flow_.reads[writer(indices)][0];
  while (is_prepared(values)) values = FirstGradient(writer(values));
  // With the same indices on every rank, the values add up as a dense gradient's do.
  if (!is_local_[indices] && !batch_.versions.contains(indices)) return;
  kinds_[indices] = Kind::kSparseIndices;
  kinds_[values] = Kind::kSparseValues;
}

void Sharing::FindMetrics(int op) {
  const Operator& def = flow_.net.operators[op];
  if (!ReadsLocal(op)) return;
  if (IsSeed(flow_, roles_, op)) kinds_.emplace(flow_.reads[op][0], Kind::kLoss);
  for (const int v : flow_.writes[op]) {
    if (def.type == "Accuracy" || (def.type == "SpatialBN" && roles_.IsState(v))) {
      kinds_.emplace(v, Kind::kMean);
    }
  }
}

// The last value of each, or the last one that the backward pass gives it.
void Sharing::AddNamed(const Strings& blobs, Kind kind) {
  for (const std::string& blob : blobs) {
    int chosen = -1;
    for (int v = 0; v < std::ssize(flow_.versions); ++v) {
      if (flow_.versions[v].blob != blob || flow_.versions[v].writer < 0) continue;
      if (chosen < 0 || roles_.IsFromBackwardPass(v) || !roles_.IsFromBackwardPass(chosen)) {
        chosen = v;
      }
    }
    if (chosen >= 0) kinds_.emplace(chosen, kind);
  }
}

Strings Sharing::DriftingState() const {
  std::map<std::string, bool> drifts;
  for (int v = 0; v < std::ssize(flow_.versions); ++v) {
    if (roles_.IsState(v)) drifts[flow_.versions[v].blob] = is_local_[v] && !IsReduced(v);
  }
  Strings blobs;
  for (const auto& [blob, is_drifting] : drifts) {
    if (is_drifting) blobs.push_back(blob);
  }
  return blobs;
}

Strings Sharing::SummedLosses() const {
  Strings blobs;
  for (const auto& [v, kind] : kinds_) {
    if (kind != Kind::kLoss || flow_.versions[v].writer < 0) continue;
    const Operator& def = flow_.net.operators[flow_.versions[v].writer];
    if (def.type == "ReduceSum" || def.type == "ReduceFrontSum" ||
        (def.type.starts_with("Sum") && def.type.ends_with("Elements") && IsZero(def, "average"))) {
      blobs.push_back(flow_.versions[v].blob);
    }
  }
  return blobs;
}

}  // namespace doppio::distributed
