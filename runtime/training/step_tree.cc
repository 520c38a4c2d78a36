#include "doppio/runtime/training/step_tree.h"

#include <algorithm>
#include <ranges>

#include "doppio/core/base/text.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/transforms/data_parallel/steps.h"

namespace doppio {
namespace {

constexpr int kMaxDepth = 64;
constexpr int kMaxThreads = 1024;
constexpr size_t kMaxSteps = 100'000;
constexpr size_t kMostFaultsShown = 20;
// Each thread's copy of a net draws its random numbers from a range of runs of its own.
constexpr int kRunNumberBits = 48;

bool IsReport(const PlanStep& def) { return def.run_every_ms.has_value(); }

// So that adding it to the time cannot overflow.
std::chrono::milliseconds Interval(int64_t milliseconds) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(10);
  return std::min(std::chrono::milliseconds(milliseconds), kLongest);
}

// What is wrong with the step's own fields, or null.
const char* FaultOf(const PlanStep& def) {
  const bool has_stop_blob = !def.should_stop_blob.empty();
  if (!def.networks.empty() && !def.substeps.empty()) {
    return "it has both nets and substeps; put the nets in a substep of their own";
  }
  if (has_stop_blob && def.num_iter) {
    return "it has both `num_iter` and `should_stop_blob`; keep one, or nest two steps";
  }
  if (!def.criteria_network.empty() && (has_stop_blob || def.num_iter)) {
    return "`criteria_network` goes with neither `num_iter` nor `should_stop_blob`";
  }
  if (def.only_once && !has_stop_blob) {
    return "`only_once` needs `should_stop_blob`; a step without one runs `num_iter` times";
  }
  if (!def.report_net.empty() && !def.report_interval) {
    return "`report_net` needs `report_interval`, in seconds";
  }
  if (def.report_interval.value_or(0) < 0 || def.run_every_ms.value_or(0) < 0) {
    return "`report_interval` and `run_every_ms` must be 0 or more";
  }
  if (def.num_iter.value_or(0) < 0) return "`num_iter` must be 0 or more";
  if (def.num_concurrent_instances < 1) return "`num_concurrent_instances` must be 1 or more";
  if (has_stop_blob && !def.only_once && def.networks.empty() &&
      std::ranges::all_of(def.substeps, IsReport)) {
    return "it runs nothing, so it would never read its `should_stop_blob`";
  }
  return nullptr;
}

void RequireNone(Strings faults) {
  if (faults.size() > kMostFaultsShown) {
    faults[kMostFaultsShown] = StrCat("and ", faults.size() - kMostFaultsShown, " more");
    faults.resize(kMostFaultsShown + 1);
  }
  Require(faults.empty(), Join(faults, "\n"));
}

}  // namespace

void RunningStep::Rewind() {
  iteration.store(0, std::memory_order_relaxed);
  next_part.store(0, std::memory_order_relaxed);
  stopped.store(false, std::memory_order_relaxed);
  for (RunningStep* substep : substeps) substep->Rewind();
  for (RunningStep* report : reports) report->Rewind();
  if (!owns_scope) return;
  scope->own = {};
  scope->store = &scope->own.store();
}

std::string Describe(const RunningStep& step) {
  Strings facts;
  if (step.iterations) facts.push_back(Counted(*step.iterations, "iteration"));
  if (!step.stop_blob.empty()) facts.push_back("until " + Quoted(step.stop_blob));
  if (step.criteria != nullptr) facts.push_back("while " + Quoted(step.criteria->name()));
  if (step.is_concurrent) facts.push_back(StrCat("on ", step.substeps.size(), " threads"));
  if (step.owns_scope) facts.emplace_back("in a workspace of its own");
  for (const PlanNet* net : step.nets) facts.push_back("net " + Quoted(net->name()));
  return "step " + Quoted(step.name) + ": " + Join(facts, ", ");
}

void RequireFlag(const RunningStep& step, const std::string& name, const Blob& blob) {
  if (blob.is_tensor() && blob.tensor().dtype() == DType::kBool && blob.tensor().size() == 1)
    return;
  Fail(step.place, ": ", Quoted(name), " decides when it ends, so it must be one bool, and is ",
       blob.is_tensor() ? StrCat(blob.tensor().spec()) : "no tensor");
}

StepTree::StepTree(ExecutionPlan plan, Options options, const Strings& watched)
    : plan_(std::move(plan)), options_(std::move(options)), scopes_(1) {
  const std::string place = plan_.file.empty() ? "" : plan_.file + ": ";
  Strings faults;
  for (const Net& net : plan_.nets) {
    if (defs_.emplace(net.name, &net).second) continue;
    faults.push_back(place + "the plan has two nets named " + Quoted(net.name));
  }
  for (const PlanStep& def : plan_.steps) CheckStep(def, 1, faults);
  RequireNone(faults);
  distributed::RequireOneOrder(plan_);
  Require(!plan_.steps.empty(), place,
          "the plan has no execution_step; it may be empty, or cut short");

  needed_.insert(options_.outputs.begin(), options_.outputs.end());
  kept_ = needed_;
  kept_.insert(watched.begin(), watched.end());
  RunningStep& top = steps_.emplace_back();
  top.scope = &scopes_.front();
  for (const PlanStep& def : plan_.steps) top.substeps.push_back(&Add(def, {top.scope, 0}));
  for (const std::string& fault : std::views::values(net_faults_)) faults.push_back(fault);
  RequireNone(faults);
}

std::string StepTree::PlaceOf(const PlanStep& def) const {
  std::string place = plan_.file;
  if (def.line > 0) place += StrCat(place.empty() ? "line " : ":", def.line);
  return StrCat(place, place.empty() ? "" : ": ", "step ", Quoted(def.name));
}

void StepTree::CheckStep(const PlanStep& def, int depth, Strings& faults) {
  Require(depth <= kMaxDepth, PlaceOf(def), ": steps nest past the limit of ", kMaxDepth);
  if (const char* fault = FaultOf(def)) faults.push_back(PlaceOf(def) + ": " + fault);
  if (!def.networks.empty() && (def.concurrent_substeps || def.num_concurrent_instances > 1)) {
    Warn(PlaceOf(def) + ": only substeps run concurrently; give each net a substep of its own");
  }
  for (const std::string& name : def.networks) NoteNet(def, name, faults);
  if (!def.report_net.empty()) NoteNet(def, def.report_net, faults);
  if (!def.should_stop_blob.empty()) needed_.insert(def.should_stop_blob);
  if (!def.criteria_network.empty()) {
    NoteNet(def, def.criteria_network, faults);
    const auto net = defs_.find(def.criteria_network);
    if (net != defs_.end() && net->second->external_outputs.size() != 1) {
      faults.push_back(PlaceOf(def) + ": its criteria_network must have one external_output");
    }
  }
  for (const PlanStep& substep : def.substeps) CheckStep(substep, depth + 1, faults);
}

void StepTree::NoteNet(const PlanStep& def, const std::string& name, Strings& faults) {
  const auto net = defs_.find(name);
  if (net == defs_.end()) {
    const auto names = std::views::keys(defs_);
    const bool is_shown = faults.size() < kMostFaultsShown;
    faults.push_back(PlaceOf(def) + ": the plan has no net named " + Quoted(name) +
                     (is_shown ? DidYouMean(name, {names.begin(), names.end()}) : ""));
    return;
  }
  const auto [entry, is_new] = footprints_.try_emplace(name, *net->second);
  if (!is_new) return;
  const NetFootprint& footprint = entry->second;
  needed_.insert(footprint.reads.begin(), footprint.reads.end());
  needed_.insert(net->second->external_outputs.begin(), net->second->external_outputs.end());
  changing_.insert(footprint.writes.begin(), footprint.writes.end());
  for (NameSet* names : {&needed_, &changing_}) {
    names->insert(footprint.checkpointed.begin(), footprint.checkpointed.end());
  }
}

Options StepTree::OptionsFor(const std::string& net, int thread) const {
  const Net& def = *defs_.at(net);
  Options options = options_;
  options.keep_all |= options_.outputs.empty() && def.external_outputs.empty();
  options.outputs.clear();
  for (const std::string& name : footprints_.at(net).writes) {
    if (kept_.contains(name)) options.outputs.push_back(name);
  }
  std::ranges::sort(options.outputs);
  if (options.outputs.empty()) options.outputs = DefaultOutputs(def);
  if (thread != 0) {
    options.poll = [this] {
      if (has_failed.load(std::memory_order_relaxed)) throw Cancelled();
    };
  }
  return options;
}

RunningStep& StepTree::Add(const PlanStep& def, Context context) {
  Require(steps_.size() <= kMaxSteps, PlaceOf(def), ": the plan has more than ", kMaxSteps,
          " steps, counting each concurrent instance, which is the limit");
  RunningStep& step = steps_.emplace_back();
  step.name = def.name;
  step.place = PlaceOf(def);
  step.stop_blob = def.should_stop_blob;
  step.iterations = def.num_iter.value_or(1);
  if ((!step.stop_blob.empty() && !def.only_once) || !def.criteria_network.empty()) {
    step.iterations.reset();
  }
  step.interval = Interval(def.run_every_ms.value_or(0));
  step.owns_scope = def.create_workspace;
  if (step.owns_scope) context.scope = &scopes_.emplace_back(context.scope);
  step.scope = context.scope;
  if (!def.criteria_network.empty()) step.criteria = NetFor(def.criteria_network, context);
  for (const std::string& name : def.networks) step.nets.push_back(NetFor(name, context));
  AddSubsteps(def, step, context);
  if (!def.report_net.empty()) {
    const std::chrono::milliseconds interval = std::chrono::seconds(*def.report_interval);
    step.reports.push_back(&Add({.name = def.name,
                                 .networks = {def.report_net},
                                 .run_every_ms = interval.count(),
                                 .line = def.line},
                                context));
  }
  return step;
}

void StepTree::AddSubsteps(const PlanStep& def, RunningStep& step, Context context) {
  const int64_t recurring =
      std::ssize(def.substeps) - std::ranges::count_if(def.substeps, IsReport);
  step.is_concurrent = recurring > 0 && (def.num_concurrent_instances > 1 ||
                                         (def.concurrent_substeps && recurring > 1));
  for (const PlanStep& substep : def.substeps) {
    if (IsReport(substep)) {
      step.reports.push_back(&Add(substep, context));
      continue;
    }
    for (int instance = 0; instance < def.num_concurrent_instances; ++instance) {
      Require(!step.is_concurrent || threads_ <= kMaxThreads, step.place,
              ": the plan has more than ", kMaxThreads, " concurrent substeps, which is the limit");
      RunningStep& added =
          Add(substep, {context.scope, step.is_concurrent ? threads_++ : context.thread});
      added.is_copy = instance > 0;
      step.substeps.push_back(&added);
    }
  }
}

PlanNet* StepTree::NetFor(const std::string& name, Context context) {
  std::map<int, PlanNet*>& copies = nets_by_thread_[name];
  PlanNet*& net = copies[context.thread];
  if (net == nullptr) {
    if (net_faults_.contains(name)) return nullptr;
    try {
      net = &nets_.emplace_back(*defs_.at(name), OptionsFor(name, context.thread),
                                footprints_.at(name));
    } catch (const Error& error) {
      net_faults_[name] = StrCat(error.what(), "\nin the net ", Quoted(name));
      return nullptr;
    }
    net->session().run_number() = (std::ssize(copies) - 1) << kRunNumberBits;
    for (const Operator& op : net->checked().net().operators) operator_types_.insert(op.type);
    loads_any_blob_ |= net->loads_any_blob();
  }
  uses_.push_back({net, context.scope});
  return net;
}

}  // namespace doppio
