// Plans, and the files of training.

#include <nanobind/stl/map.h>

#include <exception>

#include "dlpack.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/training_files.h"
#include "gil.h"
#include "workspace.h"

namespace doppio::python {
namespace {

using Path = std::filesystem::path;

void BindSteps(nb::module_& module) {
  nb::class_<PlanStep>(module, "Step")
      .def(nb::init<std::string, std::vector<PlanStep>, Strings>())
      .def_rw("num_iter", &PlanStep::num_iter)
      .def_rw("should_stop_blob", &PlanStep::should_stop_blob)
      .def_rw("criteria_network", &PlanStep::criteria_network)
      .def_rw("only_once", &PlanStep::only_once)
      .def_rw("concurrent_substeps", &PlanStep::concurrent_substeps)
      .def_rw("num_concurrent_instances", &PlanStep::num_concurrent_instances)
      .def_rw("create_workspace", &PlanStep::create_workspace)
      .def_rw("run_every_ms", &PlanStep::run_every_ms);
}

// Python's first exception, from a signal or the progress callback, lets the plan end its iteration
// and write its checkpoint. The next does not.
class Interruption {
 public:
  bool Check() { return Guard(Poll); }

  template <class Work>
  bool Guard(const Work& work) {
    try {
      work();
    } catch (const nb::python_error&) {
      if (first_) throw;
      first_ = std::current_exception();
    }
    return first_ != nullptr;
  }

  void Raise() const {
    if (first_) std::rethrow_exception(first_);
  }

 private:
  std::exception_ptr first_;
};

void Report(nb::handle callback, const PlanProgress& now) {
  const nb::gil_scoped_acquire acquire;
  std::vector<std::tuple<std::string, int64_t, std::optional<int64_t>>> steps;
  steps.reserve(now.steps.size());
  for (const auto& [name, done, total] : now.steps) steps.emplace_back(name, done, total);
  std::map<std::string, Array> blobs;
  for (const auto& [name, tensor] : now.blobs) blobs[name] = {tensor};
  callback(steps, now.iterations_per_second, now.seconds_left, blobs);
}

auto Run(const ExecutionPlan& plan, SharedWorkspace& on, Options options, nb::handle progress,
         Strings watch, bool resume, std::optional<Path> resume_from, bool overwrite) {
  Interruption interruption;
  options.poll = [&] { interruption.Check(); };
  PlanControl control = {.watch = std::move(watch),
                         .should_stop = [&] { return interruption.Check(); },
                         .resume = resume,
                         .resume_from = std::move(resume_from).value_or(""),
                         .overwrite = overwrite};
  if (!progress.is_none()) {
    control.progress = [&](const PlanProgress& now) {
      interruption.Guard([&] { Report(progress, now); });
    };
  }
  const Use use(*on.users, Use::kWrite);
  ReleaseReached();
  const PlanResult result =
      WithoutGil([&] { return RunPlan(plan, on.workspace, options, control); });
  interruption.Raise();
  const auto named = [](const Path& path) {
    return path.empty() ? std::nullopt : std::optional(path);
  };
  return std::pair(named(result.resumed_from), named(result.checkpoint));
}

void BindPlanFiles(nb::module_& module) {
  module.def("save_rows", [](const std::vector<Array>& arrays, const Path& file) {
    std::vector<Tensor> columns;
    columns.reserve(arrays.size());
    for (const Array& array : arrays) columns.push_back(array.Computed());
    WithoutGil([&] { SaveRows(columns, file); });
  });
  module.def("load_checkpoint", [](const Path& file, SharedWorkspace& into) {
    const Use use(*into.users, Use::kWrite);
    WithoutGil([&] { LoadCheckpoint(file, into.workspace); });
  });
  module.def("export_model", [](const Net& shared_net, const SharedWorkspace& from,
                                const Strings& inputs, const Strings& outputs) {
    auto model = WithoutGil([&, net = shared_net, workspace = from.Snapshot()] {
      return ExportModel(net, workspace, inputs, outputs);
    });
    return std::pair(std::move(model.net), std::move(model.init_net));
  });
}

}  // namespace

// Python cannot change a plan, so these need no copy of it.
void BindPlans(nb::module_& module) {
  using namespace nb::literals;
  BindSteps(module);
  nb::class_<ExecutionPlan>(module, "Plan")
      .def(nb::init<std::string, std::vector<Net>, std::vector<PlanStep>>())
      .def_static("load",
                  [](const Path& file) { return WithoutGil([&] { return LoadPlan(file); }); })
      .def("save", [](const ExecutionPlan& plan,
                      const Path& to) { WithoutGil([&] { SavePlan(plan, to); }); })
      .def("run", Run, "workspace"_a, "options"_a, "progress"_a.none(), "watch"_a, "resume"_a,
           "resume_from"_a.none(), "overwrite"_a)
      .def("explain", [](const ExecutionPlan& plan, SharedWorkspace& on, const Options& options) {
        const Use use(*on.users, Use::kWrite);
        return WithoutGil([&] { return PlanRunner(plan, options).Explain(on.workspace); });
      });
  BindPlanFiles(module);
}

}  // namespace doppio::python
