#include "doppio/runtime/training/execution.h"

#include <algorithm>
#include <exception>
#include <list>
#include <map>
#include <system_error>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/worker_thread.h"
#include "doppio/runtime/training/checkpoints.h"
#include "doppio/runtime/training/gate.h"
#include "doppio/runtime/training/progress.h"
#include "doppio/runtime/training/votes.h"

namespace doppio {
namespace {

using Clock = ProgressMeter::Clock;
constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

// What the threads of one run have in common.
struct Shared {
  StepTree& tree;
  const PlanControl& control;
  std::atomic<int64_t> nets_run;
  std::atomic<int64_t> iterations = 0;
  std::atomic<bool> is_stopping = false;
  Lender lender{};
  Gate gate{};
  std::exception_ptr failure{};
  std::filesystem::path checkpoint{};

  // Keeps the exception that is being handled, if it is the first.
  void Fail() {
    if (!tree.has_failed.exchange(true)) failure = std::current_exception();
  }
};

// One thread of a run: the caller's, or that of a concurrent substep.
class Strand {
 public:
  Strand(Shared& shared, bool is_callers, bool meets_ranks)
      : shared_(shared), is_callers_(is_callers), meets_ranks_(meets_ranks) {}

  // Returns false if it was stopped first. Afterwards no GPU is busy with its work.
  bool RunToEnd(RunningStep& step) noexcept {
    const std::lock_guard inside(shared_.gate);
    bool has_ended = false;
    Guarded([&] { has_ended = Run(step); });
    if (!has_ended) shared_.is_stopping = true;  // Perhaps for another rank, which only it heard.
    while (!unsettled_.empty()) Guarded([&] { Settle(); });
    return has_ended;
  }

 private:
  struct Report {
    RunningStep* step;
    Clock::time_point due;
  };
  struct Helper {
    RunningStep* step;
    std::unique_ptr<Strand> strand;
    WorkerThread thread{};
    bool has_ended = false;
  };

  template <class Work>
  void Guarded(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      shared_.Fail();
    }
  }

  bool Run(RunningStep& step) {
    for (RunningStep* report : step.reports)
      reports_.push_back({report, Clock::now() + report->interval});
    const bool has_ended = Iterate(step);
    reports_.erase(std::prev(reports_.end(), std::ssize(step.reports)), reports_.end());
    for (RunningStep* report : step.reports) RunReport(*report);
    return has_ended;
  }

  bool Iterate(RunningStep& step) {
    const bool is_root = &step == &shared_.tree.root();
    while (!step.is_done()) {
      const int part = step.next_part.load(kRelaxed);
      if ((is_root || (part == 0 && step.iteration.load(kRelaxed) > 0)) &&
          AnyRank(step, MustStop()))
        return false;
      if (is_root) StartMeter(*step.substeps[part]);
      PlanNet* net = NetOf(step, part);
      if (net != nullptr) {
        RunNet(*net, step);
      } else if (!RunSubsteps(step, part - step.first_body_part())) {
        return false;
      }
      Advance(step, part);
      const bool writes = net != nullptr && (net->saves() || !net->due().empty());
      if (net != nullptr && !net->due().empty()) WriteDue(*net);
      if (writes) AnyRank(step, false);  // No rank reads a file before rank 0 has written it.
      if (!is_root) Attend();
    }
    return true;
  }

  static PlanNet* NetOf(const RunningStep& step, int part) {
    if (part < step.first_body_part()) return step.criteria;
    return step.nets.empty() ? nullptr : step.nets[part - step.first_body_part()];
  }

  void Advance(RunningStep& step, int part) {
    const bool is_criteria = part < step.first_body_part();
    if (is_criteria
            ? AnyRank(step, !ReadFlag(step, step.criteria->checked().net().external_outputs[0]))
            : !step.stop_blob.empty() && AnyRank(step, ReadFlag(step, step.stop_blob))) {
      step.stopped = true;
    }
    if (!is_criteria && part + 1 == step.parts() && !step.nets.empty()) {
      shared_.iterations.fetch_add(1, kRelaxed);
    }
    if (part + 1 < step.parts()) return step.next_part.store(part + 1, kRelaxed);
    step.next_part.store(0, kRelaxed);
    step.iteration.store(step.iteration.load(kRelaxed) + 1, kRelaxed);
  }

  // As in Caffe2, a blob that has not been written yet is false.
  bool ReadFlag(const RunningStep& step, const std::string& name) {
    const Blob blob = shared_.lender.Read(*step.scope, name);
    if (blob.empty()) return false;
    RequireFlag(step, name, blob);
    if (!blob.tensor().device().is_cpu()) Settle();
    return *blob.tensor().To(kCpu).data<bool>();
  }

  // Reports come at other moments on each rank, and so decide alone.
  bool AnyRank(const RunningStep& step, bool yes) const {
    return meets_ranks_ && !is_reporting_ ? distributed::AnyRank(step, yes) : yes;
  }

  bool MustStop() {
    if (is_callers_ && shared_.control.should_stop && !shared_.is_stopping &&
        shared_.control.should_stop()) {
      shared_.is_stopping = true;
    }
    return shared_.is_stopping.load(kRelaxed);
  }

  bool RunSubsteps(RunningStep& step, int index) {
    if (step.is_concurrent) return Fork(step);
    RunningStep& substep = *step.substeps[index];
    if (!Run(substep)) return false;
    if (&step == &shared_.tree.root()) ShowProgress();
    substep.Rewind();
    return true;
  }

  bool Fork(RunningStep& step) {
    Settle();
    std::deque<Helper>& helpers = helpers_[&step];
    while (helpers.size() < step.substeps.size()) {
      RunningStep* substep = step.substeps[helpers.size()];
      helpers.emplace_back(substep, std::make_unique<Strand>(
                                        shared_, false, distributed::NeedsOtherRanks(*substep)));
    }
    ++forks_;
    shared_.gate.unlock();
    Guarded([&] { Start(helpers, step); });
    for (Helper& helper : helpers) Await(helper.thread);
    shared_.gate.lock();
    --forks_;
    if (shared_.tree.has_failed) throw Cancelled();
    if (AnyRank(step, !std::ranges::all_of(helpers, &Helper::has_ended))) return false;
    for (RunningStep* substep : step.substeps) substep->Rewind();
    return true;
  }

  static void Start(std::deque<Helper>& helpers, const RunningStep& step) {
    try {
      for (Helper& helper : helpers) {
        helper.thread.Start(
            [&helper] { helper.has_ended = helper.strand->RunToEnd(*helper.step); });
      }
    } catch (const std::system_error& error) {
      Fail("step ", Quoted(step.name), " cannot start its ", Counted(std::ssize(helpers), "thread"),
           ": ", error.what(), "; run fewer at once, or raise `ulimit -v` or `ulimit -u`");
    }
  }

  void Await(WorkerThread& thread) {
    constexpr std::chrono::milliseconds kShortest(1);
    std::chrono::milliseconds tick(10);
    for (const Report& report : reports_) tick = std::clamp(report.step->interval, kShortest, tick);
    while (!thread.WaitFor(tick)) {
      const std::lock_guard inside(shared_.gate);
      Guarded([&] {
        Attend();
        MustStop();
        if (is_callers_ && shared_.tree.options().poll) shared_.tree.options().poll();
      });
    }
  }

  void RunNet(PlanNet& net, const RunningStep& step) {
    // An earlier net's fault must reach neither a file nor this one's state.
    const auto may_spoil = [&](const auto& earlier) {
      return earlier.first != &net && earlier.first->checked().can_fault();
    };
    if (net.saves() ||
        (net.checked().state_end() > 0 && std::ranges::any_of(unsettled_, may_spoil)))
      Settle();
    if (!unsettled_.empty() && unsettled_.back().first != &net) {
      net.session().queues().Follow(unsettled_.back().first->session().queues());
      std::erase_if(unsettled_, [&](const auto& entry) { return entry.first == &net; });
    }
    const bool is_concurrent = !is_callers_ || forks_ > 0;
    InStep(net, step, [&] {
      if (!is_concurrent && step.scope->parent == nullptr) return net.Launch(*step.scope->store);
      RunOnLoan(net, *step.scope, is_concurrent);
    });
    if (!is_concurrent && (unsettled_.empty() || unsettled_.back().first != &net)) {
      unsettled_.emplace_back(&net, &step);
    }
    net.last_run = shared_.nets_run.fetch_add(1, kRelaxed) + 1;
  }

  void RunOnLoan(PlanNet& net, Scope& scope, bool is_concurrent) {
    shared_.lender.Lend(scope, net.loan(), is_concurrent);
    try {
      net.Launch(net.loan().workspace.store());
      if (is_concurrent) net.session().Wait();  // Other threads use other streams.
    } catch (...) {
      shared_.lender.TakeBack(scope, net.loan());
      throw;
    }
    shared_.lender.TakeBack(scope, net.loan());
  }

  template <class Work>
  static void InStep(const PlanNet& net, const RunningStep& step, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      Fail(error.what(), "\nin the net ", Quoted(net.name()), " of step ", Quoted(step.name),
           ", after ", Counted(step.iteration, "iteration"));
    }
  }

  // Waits for the GPUs, and reports their faults.
  void Settle() {
    while (!unsettled_.empty()) {
      const std::pair<PlanNet*, const RunningStep*> oldest = unsettled_.front();
      unsettled_.erase(unsettled_.begin());
      InStep(*oldest.first, *oldest.second, [&] { oldest.first->session().Wait(); });
    }
  }

  void WriteDue(PlanNet& net) {
    Settle();
    shared_.gate.Alone([&] {
      if (shared_.tree.has_failed) throw Cancelled();  // The blobs may be spoilt.
      for (const DueCheckpoint& due : std::exchange(net.due(), {})) {
        shared_.checkpoint = WriteCheckpoint(due, shared_.tree, shared_.nets_run);
      }
    });
  }

  // Between two nets, or while substeps run on other threads.
  void Attend() {
    shared_.gate.Yield();
    if (shared_.tree.has_failed.load(kRelaxed)) throw Cancelled();
    const bool shows_progress = is_callers_ && shared_.control.progress;
    if (is_reporting_ || (reports_.empty() && !shows_progress)) return;
    const Clock::time_point now = Clock::now();
    for (Report& report : reports_) {
      if (now < report.due) continue;
      RunReport(*report.step);
      report.due = Clock::now() + report.step->interval;
    }
    // The end of the step is shown once, after its last reports.
    if (!shows_progress || now < progress_due_) return;
    const RunningStep& root = shared_.tree.root();
    if (!root.substeps[root.next_part]->is_done()) ShowProgress();
  }

  void RunReport(RunningStep& report) {
    const bool was_reporting = std::exchange(is_reporting_, true);
    Run(report);
    report.Rewind();
    is_reporting_ = was_reporting;
  }

  void StartMeter(const RunningStep& step) {
    meter_.Start(step, shared_.iterations);
    progress_due_ = Clock::now() + shared_.control.progress_interval;
  }

  void ShowProgress() {
    if (!is_callers_ || !shared_.control.progress) return;
    NamedTensors blobs;
    for (const std::string& name : shared_.control.watch) {
      Settle();
      const Blob blob = shared_.lender.Read(meter_.scope(), name);
      if (blob.is_tensor()) blobs[name] = blob.tensor().To(kCpu);
    }
    PlanProgress progress = meter_.Measure(shared_.iterations);
    progress.blobs = std::move(blobs);
    shared_.control.progress(progress);
    progress_due_ = Clock::now() + shared_.control.progress_interval;
  }

  Shared& shared_;
  const bool is_callers_;
  const bool meets_ranks_;  // Of the strands that run at one time, at most one does.
  // The nets whose work may still be queued, in order of their last runs.
  std::vector<std::pair<PlanNet*, const RunningStep*>> unsettled_;
  // Of the steps that it is in. A list, since a report may add its own while it runs.
  std::list<Report> reports_;
  bool is_reporting_ = false;
  int forks_ = 0;
  std::map<const RunningStep*, std::deque<Helper>> helpers_;
  ProgressMeter meter_;
  Clock::time_point progress_due_;
};

}  // namespace

PlanResult Execute(StepTree& tree, const PlanControl& control, int64_t nets_run) {
  Shared shared = {tree, control, nets_run};
  const bool meets_ranks = distributed::NeedsOtherRanks(tree.root());
  if (meets_ranks) distributed::RequireSameStart(nets_run);
  const bool has_ended = Strand(shared, true, meets_ranks).RunToEnd(tree.root());
  if (shared.failure) std::rethrow_exception(shared.failure);
  if (!has_ended && shared.nets_run > nets_run) {
    if (const std::optional<DueCheckpoint> last = CheckpointForAStop(tree)) {
      shared.checkpoint = WriteCheckpoint(*last, tree, shared.nets_run);
    }
  }
  return {.stopped = !has_ended, .checkpoint = shared.checkpoint};
}

}  // namespace doppio
