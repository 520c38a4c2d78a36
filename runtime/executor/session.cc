#include "doppio/runtime/executor/session.h"

#include <algorithm>
#include <utility>

#include "doppio/runtime/executor/dynamic_operator.h"
#include "doppio/runtime/graph/check_operator.h"

namespace doppio {

namespace {

// On the CPU, the cores are better spent on the run.
int ThreadsToForesee(const CheckedNet& net) {
  constexpr int kMost = 6;
  return net.gpus().empty() ? 0 : std::min(ResolveThreads(0) - 1, kMost);
}

}  // namespace

Session::Session(ExecutableCache& executables)
    : executables_(executables),
      net_(executables.net()),
      queues_(net_.gpus()),
      blobs_(net_, queues_) {}

LinkedExecutable& Session::ExecutableAt(int begin, Folding folding) {
  if (kept_ != blobs_.kept()) {
    stretches_.clear();
    kept_ = blobs_.kept();
  }
  Stretch& stretch = stretches_[begin];
  auto& linked = stretch.linked;
  const bool was_foreseen = std::exchange(stretch.is_latest_foreseen, false);
  if (auto* found = linked.Find([&](const auto& link) {
        return link->executable().folding == folding && link->executable().Fits(blobs_);
      })) {
    return **found;
  }
  std::unique_ptr<LinkedExecutable> link;
  if (stretch.foresight != nullptr) link = stretch.foresight->Take(blobs_, folding);
  stretch.is_latest_foreseen = link != nullptr;
  if (link == nullptr) {
    const auto executable = executables_.Get(begin, kept_, blobs_, folding);
    link = std::make_unique<LinkedExecutable>(executables_, executable, queues_);
    if (const int threads = ThreadsToForesee(net_); threads > 0 && stretch.foresight == nullptr)
      stretch.foresight = std::make_unique<Foresight>(executables_, queues_, kept_, threads);
    if (stretch.foresight != nullptr) stretch.foresight->Observe(executable, blobs_);
  } else if (was_foreseen) {
    stretch.foresight->Retire(linked.TakeLatest());  // A series does not come back soon.
  }
  const Executable& executable = link->executable();
  return *linked.Add(std::move(link), executable.bytes, executables_.BudgetOf(executable.graph));
}

LinkedExecutable& Session::BoundExecutableAt(int begin) {
  for (Folding folding = Folding::kScalesAndShifts;; folding = Folding::kShifts) {
    LinkedExecutable& linked = ExecutableAt(begin, folding);
    // Before Bind, which takes the number's address.
    if (linked.executable().is_random) queues_.ReserveRunNumber();
    if (linked.Bind(blobs_)) return linked;
  }
}

std::vector<const Executable*> Session::LatestExecutables() const {
  std::vector<const Executable*> executables;
  for (const auto& [begin, stretch] : stretches_) {
    const auto& linked = stretch.linked;
    if (linked.latest() != nullptr) executables.push_back(&(*linked.latest())->executable());
  }
  std::ranges::sort(executables, {},
                    [](const Executable* executable) { return executable->graph.begin; });
  return executables;
}

LinkedExecutable* Session::FirstExecutable(bool bound) {
  blobs_.RequireFeeds();
  if (net_.size() == 0 || net_.operators()[0].is_dynamic()) return nullptr;
  return bound ? &BoundExecutableAt(0) : &ExecutableAt(0);
}

void Session::Queue(Profiler* profiler) {
  blobs_.RequireFeeds();
  queues_.ShrinkArenas();
  has_run_number_ = false;
  bool follows_executable = false;
  for (int next = 0; next < net_.size();) {
    if (next >= net_.state_end()) blobs_.AcceptNewState();
    const CheckedOperator& op = net_.operators()[next];
    if (op.is_dynamic() && Skips(op)) {
      ++next;
      continue;
    }
    // What follows an executable acts on data, which a fault would have spoilt.
    if (std::exchange(follows_executable, !op.is_dynamic()) && net_.can_fault()) Wait();
    net_.Poll();
    next = op.is_dynamic() ? QueueDynamic(op, profiler) : QueueExecutable(next, profiler);
    if (next <= op.index) has_run_number_ = false;
  }
  blobs_.AcceptNewState();
}

int Session::QueueExecutable(int begin, Profiler* profiler) {
  LinkedExecutable& linked = BoundExecutableAt(begin);
  if (linked.executable().is_random && !std::exchange(has_run_number_, true)) {
    queues_.SetRunNumber(run_number_ ? (*run_number_)++ : net_.NextRunNumber());
  }
  linked.Queue(profiler);
  if (queues_.has_fault()) Wait();
  linked.Commit(blobs_);
  return linked.executable().graph.end;
}

int Session::QueueDynamic(const CheckedOperator& op, Profiler* profiler) {
  if (op.jump) return IsTaken(net_, op, blobs_) ? op.jump->target : op.index + 1;
  const DeviceScope scope(op.device);
  if (profiler != nullptr) profiler->Start(queues_[op.device]);
  RunDynamicOperator(net_, op, blobs_, queues_);
  if (profiler != nullptr) profiler->Stop(queues_[op.device], {op.def->type, {op.index}});
  return op.index + 1;
}

bool Session::Skips(const CheckedOperator& op) {
  if (op.jump || op.schema->period.empty()) return false;
  const std::optional<int64_t> count = blobs_.ReadCount(op.inputs[0]);
  if (!count) return false;
  if (*count % ArgumentOf(*op.schema, *op.def, op.schema->period).as<int64_t>() != 0) return true;
  if (!due_handler_) return false;
  std::vector<Blob> inputs;
  for (const BlobId blob : op.inputs) {
    if (inputs.emplace_back(blobs_.Read(blob)).empty()) return false;
  }
  due_handler_(op, std::move(inputs));
  return true;
}

void Session::Wait() {
  queues_.Wait();
  if (!queues_.has_fault()) return;
  const auto [op, cause] = net_.FaultOf(std::exchange(*queues_.status(), 0));
  std::span<const TensorSpec> specs;
  for (const Executable* executable : LatestExecutables()) {
    if (op >= executable->graph.begin && op < executable->graph.end)
      specs = executable->graph.input_specs(op);
  }
  throw Error(net_.Message(op, specs, cause));
}

void Session::Abandon() noexcept {
  blobs_.RestoreOldState();
  try {
    queues_.Wait();
    queues_.End();
  } catch (const std::exception&) {
    return;  // The device itself has failed, which the caller is about to hear.
  }
  *queues_.status() = 0;
}

}  // namespace doppio
