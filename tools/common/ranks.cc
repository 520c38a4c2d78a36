#include "doppio/tools/common/ranks.h"

#include <iostream>
#include <streambuf>

#include "doppio/core/base/text.h"

#include "doppio/core/world/world.h"

namespace doppio::tools {
namespace {

class Sink final : public std::streambuf {
  int overflow(int character) override { return traits_type::not_eof(character); }
};

bool HasCompany() { return IsCopyWithoutRank() || JoinWorld().count > 1; }

void AnnounceSharing(const DataParallelReport& report) {
  if (!IsRankZero()) return;
  std::string text = StrCat("training on ", JoinWorld().count, " ranks, which share the rows of");
  for (const std::string& blob : report.batch) text += ' ' + Escaped(blob);
  std::cerr << text + '\n';
}

}  // namespace

bool IsRankZero() { return IsCopyWithoutRank() || JoinWorld().index == 0; }

void AsRank(const std::function<void()>& work) {
  if (IsCopyWithoutRank()) return work();
  const Rank rank = JoinWorld();
  if (rank.count == 1) return work();
  if (rank.index != 0) {
    static auto* const sink = new Sink;  // The stream is flushed after statics are destroyed.
    std::cout.rdbuf(sink);
    SetWarningHandler([](const std::string& /*warning*/) {});
  }
  try {
    work();
  } catch (const Error& error) {
    Fail("rank ", rank.index, ": ", error.what());
  }
}

void ShareTraining(ExecutionPlan& plan) {
  if (HasCompany() && TrainsAlone(plan) && JoinWorld().count > 1)
    AnnounceSharing(MakeDataParallel(plan));
}

Net ShareTraining(Net& net) {
  if (!HasCompany() || !TrainsAlone(net) || JoinWorld().count == 1) return {};
  Net no_init_net;
  const DataParallelReport report = MakeDataParallel(no_init_net, net);
  AnnounceSharing(report);
  Net broadcast = {.device = net.device};
  if (!report.weights.empty()) broadcast.Add("Broadcast", report.weights, report.weights);
  return broadcast;
}

}  // namespace doppio::tools
