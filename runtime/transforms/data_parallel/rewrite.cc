#include "doppio/runtime/transforms/data_parallel/rewrite.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/rank_marks.h"
#include "doppio/runtime/transforms/data_parallel/sharing.h"

namespace doppio::distributed {
namespace {

using Kind = Sharing::Kind;

class Rewriter {
 public:
  Rewriter(const Net& net, const DataParallelOptions& options)
      : options_(options),
        flow_(net),
        roles_(flow_),
        batch_(FindBatch(flow_, roles_, options)),
        sharing_(flow_, roles_, batch_, options) {}

  std::optional<Rewritten> Run() && {
    DataParallelReport report = Report();
    if (report.dense_gradients.empty() && report.sparse_gradients.empty()) return std::nullopt;
    Require(!report.batch.empty() || !options_.batch.empty(), Place(),
            "cannot tell which blobs hold the batch; name them (data_parallel --batch)");
    for (int op = 0; op < std::ssize(flow_.net.operators); ++op) Emit(op);
    Reduce(static_cast<int>(flow_.net.operators.size()));
    WarnOfDoubts();
    Net net = flow_.net;
    net.operators = std::move(operators_);
    net.arguments[kDataParallel] = 1;
    return Rewritten{std::move(net), std::move(report)};
  }

 private:
  const std::string& blob(int version) const { return flow_.versions[version].blob; }

  std::string Place() const {
    return StrCat(PlaceOf(flow_.net, {}), "the net ", Quoted(flow_.net.name), ": ");
  }

  void Emit(int op) {
    if (NeedsPending(op)) Reduce(op);
    Operator def = flow_.net.operators[op];
    const bool holds_nets = flow_.reads[op].size() > def.inputs.size();
    for (size_t i = 0; i < flow_.reads[op].size(); ++i) {
      const int version = flow_.reads[op][i];
      const std::string name = NameFor(op, version);
      if (name == blob(version)) continue;
      Require(!holds_nets, PlaceOf(flow_.net, def), def.type, " reads ", Quoted(blob(version)),
              ", which is divided among the ranks; have it read a Copy");
      def.inputs[i] = name;
    }
    if (batch_.readers.contains(op) && !options_.is_sharded) def.arguments["shard"] = 1;
    if (sharing_.IsSameOnEveryRank(op)) def.arguments[kSameOnEveryRank] = 1;
    operators_.push_back(std::move(def));
    for (const int version : flow_.writes[op]) {
      if (sharing_.IsReduced(version)) pending_.insert(version);
    }
  }

  std::string NameFor(int op, int version) {
    if (sharing_.IsGathered(version) && roles_.of(op) == Roles::Role::kUpdate) {
      return Gathered(version);
    }
    if (roles_.IsInPass(op) && unreduced_.contains(version)) return unreduced_[version];
    return sharing_.TakesRows(op, version) ? Rows(version) : blob(version);
  }

  // The new operator runs where the version's writer does, or else its first reader.
  Operator& Add(int version, std::string type, Strings inputs, Strings outputs) {
    const BlobVersion& source = flow_.versions[version];
    const int neighbour = source.writer >= 0 ? source.writer : source.readers[0];
    return operators_.emplace_back(Operator{.type = std::move(type),
                                            .inputs = std::move(inputs),
                                            .outputs = std::move(outputs),
                                            .device = flow_.net.operators[neighbour].device});
  }

  // Under a new name: the blob may be a feed, which the next run needs whole.
  std::string Rows(int version) {
    if (options_.is_sharded || !batch_.versions.contains(version)) return blob(version);
    if (const auto found = rows_.find(version); found != rows_.end()) return found->second;
    Strings inputs = {blob(version)};
    if (options_.batch.empty() && !rows_.empty()) inputs.push_back(rows_.begin()->second);
    return rows_[version] =
               Add(version, "Shard", inputs, {flow_.names.Take(blob(version) + "/shard")})
                   .outputs[0];
  }

  std::string Gathered(int version) {
    if (const auto found = gathered_.find(version); found != gathered_.end()) return found->second;
    const std::string all = flow_.names.Take(blob(version) + "/all");
    Add(version, sharing_.IsRagged(version) ? "Allgatherv" : "Allgather", {Rows(version)}, {all});
    if (sharing_.kinds().at(version) == Kind::kSparseValues && !options_.loss_is_sum) {
      Add(version, "DivideByRanks", {all}, {all});
    }
    return gathered_[version] = all;
  }

  // As late as can be, so that one Allreduce has all the tensors to fill its buckets from. On a GPU
  // each bucket still starts as soon as it is full.
  bool NeedsPending(int op) const {
    const auto is_wanted = [&](int v) { return pending_.contains(v) && !roles_.IsInPass(op); };
    const auto overwrites = [&](int v) {
      return std::ranges::any_of(pending_, [&](int other) { return blob(other) == blob(v); });
    };
    return std::ranges::any_of(flow_.reads[op], is_wanted) ||
           std::ranges::any_of(flow_.writes[op], overwrites);
  }

  void Reduce(int next_op) {
    std::map<std::string, std::vector<int>> groups;
    for (const int version : std::exchange(pending_, {})) {
      const auto needs_own = [&](int op) { return op >= next_op && roles_.IsInPass(op); };
      if (std::ranges::any_of(flow_.versions[version].readers, needs_own)) {
        unreduced_[version] = flow_.names.Take(blob(version) + "/own");
        Add(version, "Alias", {blob(version)}, {unreduced_[version]});
      }
      const bool sums = options_.loss_is_sum && sharing_.kinds().at(version) != Kind::kMean;
      groups[sums ? "sum" : "mean"].push_back(version);
    }
    for (const auto& [reduce, versions] : groups) {
      Strings blobs;
      for (const int version : versions) blobs.push_back(blob(version));
      Arguments& arguments = Add(versions.back(), "Allreduce", blobs, blobs).arguments;
      arguments["reduce"] = reduce;
      if (options_.bucket_bytes != 0) arguments["bucket_bytes"] = options_.bucket_bytes;
    }
  }

  bool IsWeight(int version) const {
    const BlobVersion& given = flow_.versions[version];
    if (given.writer >= 0 || batch_.versions.contains(version)) return false;
    const auto is_weight_of = [&](int op) {
      const Operator& def = flow_.net.operators[op];
      const auto input = std::ranges::find(def.inputs, given.blob) - def.inputs.begin();
      // A frozen table is left out: it may well be the data set.
      return roles_.of(op) == Roles::Role::kForward && input > 0 &&
             IsWeightInput(def, static_cast<int>(input));
    };
    return roles_.IsTrained(version) || std::ranges::any_of(given.readers, is_weight_of);
  }

  DataParallelReport Report() const {
    DataParallelReport report;
    for (int v = 0; v < std::ssize(flow_.versions); ++v) {
      if (batch_.versions.contains(v) || batch_.readers.contains(flow_.versions[v].writer)) {
        report.batch.push_back(blob(v));
      }
      if (IsWeight(v)) report.weights.push_back(blob(v));
    }
    for (const auto& [version, kind] : sharing_.kinds()) {
      if (kind == Kind::kGradient) report.dense_gradients.push_back(blob(version));
      if (kind == Kind::kSparseValues) report.sparse_gradients.push_back(blob(version));
      if (kind == Kind::kLoss || kind == Kind::kMean) report.metrics.push_back(blob(version));
    }
    return report;
  }

  void WarnOfDoubts() const {
    for (const std::string& name : sharing_.DriftingState()) {
      Warn(StrCat(Place(), Quoted(name), " is kept from run to run, and will differ from rank to ",
                  "rank; only rank 0's is saved. To average what it is made of, use data_parallel "
                  "--metrics"));
    }
    if (options_.loss_is_sum) return;
    for (const std::string& name : sharing_.SummedLosses()) {
      Warn(StrCat(Place(), "the loss ", Quoted(name), " is a sum, but its gradients are averaged; ",
                  "to take the steps that one process would, use data_parallel --loss_is_sum"));
    }
  }

  const DataParallelOptions& options_;
  BlobVersions flow_;
  const Roles roles_;
  const Batch batch_;
  const Sharing sharing_;

  std::vector<Operator> operators_;
  std::set<int> pending_;  // Written, and not yet reduced.
  // The new blobs, by version.
  std::map<int, std::string> rows_;
  std::map<int, std::string> gathered_;
  std::map<int, std::string> unreduced_;
};

}  // namespace

std::optional<Rewritten> Rewrite(const Net& net, const DataParallelOptions& options) {
  return Rewriter(net, options).Run();
}

}  // namespace doppio::distributed
