#include "doppio/runtime/executor/session.h"

#include <algorithm>
#include <utility>

#include "doppio/runtime/executor/dynamic_operator.h"
#include "doppio/runtime/training/file_operators.h"

namespace doppio {

Session::Session(ExecutableCache& executables)
    : executables_(executables),
      net_(executables.net()),
      lanes_(net_.gpus()),
      blobs_(net_, lanes_) {}

LinkedExecutable& Session::ExecutableAt(int begin) {
  if (kept_ != blobs_.kept()) {
    linked_.clear();
    kept_ = blobs_.kept();
  }
  auto& linked = linked_[begin];
  if (auto* found =
          linked.Find([&](const auto& link) { return link->executable().Fits(blobs_); })) {
    return **found;
  }
  return *linked.Add(std::make_unique<LinkedExecutable>(
      executables_, executables_.Get(begin, kept_, blobs_), lanes_));
}

std::vector<const Executable*> Session::LatestExecutables() const {
  std::vector<const Executable*> executables;
  for (const auto& [begin, linked] : linked_) {
    if (linked.latest() != nullptr) executables.push_back(&(*linked.latest())->executable());
  }
  std::ranges::sort(executables, {},
                    [](const Executable* executable) { return executable->graph.begin; });
  return executables;
}

LinkedExecutable* Session::FirstExecutable() {
  blobs_.RequireFeeds();
  if (net_.size() == 0 || net_.operators()[0].is_dynamic()) return nullptr;
  LinkedExecutable& first = ExecutableAt(0);
  if (first.executable().is_random) lanes_.SetRunNumber(0);
  return &first;
}

void Session::Queue(Profiler* profiler) {
  blobs_.RequireFeeds();
  has_run_number_ = false;
  bool follows_plan = false;
  for (int next = 0; next < net_.size();) {
    const CheckedOperator& op = net_.operators()[next];
    if (op.is_dynamic() && PassesCheckpoint(op)) {
      ++next;
      continue;
    }
    // What follows an executable acts on data, which a fault would have spoilt.
    if (std::exchange(follows_plan, !op.is_dynamic()) && net_.can_fault()) Wait();
    if (net_.options().poll) net_.options().poll();
    next = op.is_dynamic() ? QueueDynamic(op, profiler) : QueueExecutable(next, profiler);
    if (next <= op.index) has_run_number_ = false;
  }
}

int Session::QueueExecutable(int begin, Profiler* profiler) {
  LinkedExecutable& linked = ExecutableAt(begin);
  if (linked.executable().is_random && !std::exchange(has_run_number_, true)) {
    lanes_.SetRunNumber(run_number_ ? (*run_number_)++ : net_.NextRunNumber());
  }
  linked.Bind(blobs_);
  linked.Queue(profiler);
  if (lanes_.has_fault()) Wait();
  linked.Commit(blobs_);
  return linked.executable().graph.end;
}

int Session::QueueDynamic(const CheckedOperator& op, Profiler* profiler) {
  if (op.jump) return IsTaken(net_, op, blobs_) ? op.jump->target : op.index + 1;
  const DeviceScope scope(op.device);
  if (profiler != nullptr) profiler->Start(lanes_[op.device]);
  RunDynamicOperator(net_, op, blobs_, lanes_);
  if (profiler != nullptr) profiler->Stop(lanes_[op.device], {op.def->type, {op.index}});
  return op.index + 1;
}

bool Session::PassesCheckpoint(const CheckedOperator& op) {
  if (op.def->type != std::string_view("Checkpoint")) return false;
  const std::optional<int64_t> count = blobs_.ReadCount(op.inputs[0]);
  if (!count) return false;
  if (*count % ArgumentOr<int64_t>(*op.def, "every", 1) != 0) return true;
  if (!checkpoint_handler_) return false;
  std::vector<Blob> inputs;
  for (const BlobId blob : op.inputs) {
    if (inputs.emplace_back(blobs_.Read(blob)).empty()) return false;
  }
  checkpoint_handler_(op, std::move(inputs));
  return true;
}

void Session::Wait() {
  lanes_.Wait();
  if (!lanes_.has_fault()) return;
  const auto [op, cause] = net_.FaultOf(std::exchange(*lanes_.status(), 0));
  std::span<const TensorSpec> specs;
  for (const Executable* executable : LatestExecutables()) {
    if (op >= executable->graph.begin && op < executable->graph.end)
      specs = executable->graph.input_specs(op);
  }
  throw Error(net_.Message(op, specs, cause));
}

void Session::Abandon() noexcept {
  try {
    lanes_.Wait();
    lanes_.End();
  } catch (const std::exception&) {
    return;  // The device itself has failed, which the caller is about to hear.
  }
  *lanes_.status() = 0;
}

}  // namespace doppio
