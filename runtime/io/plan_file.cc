// LoadPlan, ParsePlan and SavePlan.

#include <algorithm>
#include <new>

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/function_proto.h"
#include "doppio/runtime/io/net_proto.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/source.h"
#include "doppio/runtime/plan.h"

namespace doppio {
namespace io {
namespace {

constexpr std::string_view kPlanWanted = "a plan";
constexpr std::string_view kNames = "network, execution_step, substep and num_iter";

std::vector<PlanStep> TakeSteps(List<ExecutionStep>& list, List<ExecutionStep>& older_list,
                                const Source& source, bool of_plan);

PlanStep TakeStep(ExecutionStep& def, const Source& source) {
  Modernize(*def.mutable_network(), ExecutionStep::kNetworkFieldNumber, *def.mutable_networks(),
            source, kNames);
  Require(!def.has_num_iter() || !def.has_iterations(), source.place(),
          ": `iterations` is the older name of `num_iter`; give only one");
  PlanStep step = {
      .name = def.name(),
      .substeps = TakeSteps(*def.mutable_substep(), *def.mutable_substeps(), source, false),
      .networks = {def.network().begin(), def.network().end()},
      .should_stop_blob = def.should_stop_blob(),
      .criteria_network = def.criteria_network(),
      .only_once = def.only_once(),
      .concurrent_substeps = def.concurrent_substeps(),
      .create_workspace = def.create_workspace(),
      .report_net = def.report_net(),
      .line = source.line};
  if (def.has_num_iter()) step.num_iter = def.num_iter();
  if (def.has_iterations()) step.num_iter = def.iterations();
  if (def.has_num_concurrent_instances()) {
    step.num_concurrent_instances = def.num_concurrent_instances();
  }
  if (def.has_report_interval()) step.report_interval = def.report_interval();
  if (def.has_run_every_ms()) step.run_every_ms = def.run_every_ms();
  return step;
}

std::vector<PlanStep> TakeSteps(List<ExecutionStep>& list, List<ExecutionStep>& older_list,
                                const Source& source, bool of_plan) {
  const int field = Modernize(
      list,
      of_plan ? int{PlanDef::kExecutionStepFieldNumber} : int{ExecutionStep::kSubstepFieldNumber},
      older_list, source, kNames);
  std::vector<PlanStep> steps;
  steps.reserve(list.size());
  for (int i = 0; i < list.size(); ++i) {
    steps.push_back(TakeStep(
        list[i], of_plan ? source.Of<PlanDef>(field, i) : source.Of<ExecutionStep>(field, i)));
  }
  return steps;
}

// It keeps the name that the plan gives it.
Net NetOfFile(NetDef def, const Source& source) {
  const std::filesystem::path file = FileBeside(source, def.file());
  const std::string name = def.name();
  def.clear_file();
  def.clear_name();
  Require(def.ByteSizeLong() == 0, source.place(),
          ": a net with a `file` takes only a `name` besides");
  Net net = At(source.place(), [&] { return LoadNet(file); });
  if (!name.empty()) net.name = name;
  return net;
}

ExecutionPlan TakePlan(PlanDef& def, const Source& source) {
  ExecutionPlan plan = {.name = def.name(), .file = source.file};
  const int field = Modernize(*def.mutable_network(), PlanDef::kNetworkFieldNumber,
                              *def.mutable_networks(), source, kNames);
  for (int i = 0; i < def.network_size(); ++i) {
    NetDef& net = *def.mutable_network(i);
    const Source at = source.Of<PlanDef>(field, i);
    plan.nets.push_back(net.has_file() ? NetOfFile(net, at) : TakeNet(net, at.locations, at.file));
  }
  plan.steps =
      TakeSteps(*def.mutable_execution_step(), *def.mutable_execution_steps(), source, true);
  return plan;
}

void WriteStep(const PlanStep& step, ExecutionStep& def) {
  if (!step.name.empty()) def.set_name(step.name);
  for (const PlanStep& substep : step.substeps) WriteStep(substep, *def.add_substep());
  def.mutable_network()->Add(step.networks.begin(), step.networks.end());
  if (step.num_iter) def.set_num_iter(*step.num_iter);
  if (!step.should_stop_blob.empty()) def.set_should_stop_blob(step.should_stop_blob);
  if (!step.criteria_network.empty()) def.set_criteria_network(step.criteria_network);
  if (step.only_once) def.set_only_once(true);
  if (step.concurrent_substeps) def.set_concurrent_substeps(true);
  if (step.num_concurrent_instances != 1) {
    def.set_num_concurrent_instances(step.num_concurrent_instances);
  }
  if (step.create_workspace) def.set_create_workspace(true);
  if (!step.report_net.empty()) def.set_report_net(step.report_net);
  if (step.report_interval) def.set_report_interval(*step.report_interval);
  if (step.run_every_ms) def.set_run_every_ms(*step.run_every_ms);
}

PlanDef ToPlanDef(const ExecutionPlan& plan) {
  PlanDef def;
  if (!plan.name.empty()) def.set_name(plan.name);
  for (const Net& net : plan.nets) *def.add_network() = ToProto(net);
  for (const PlanStep& step : plan.steps) WriteStep(step, *def.add_execution_step());
  return def;
}

bool IsNet(std::string_view bytes) {
  try {
    return !ParseNet(bytes).operators.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace
}  // namespace io

ExecutionPlan ParsePlan(std::string_view bytes, const std::string& name) {
  const std::string place = name.empty() ? "the plan" : name;
  try {
    PlanDef def;
    io::Locations locations;
    io::ParseMessage(bytes, place, io::kPlanWanted, def, &locations);
    // Almost any binary message parses as any other.
    Require(def.execution_step_size() > 0 || (def.unknown_fields().empty() && !io::IsNet(bytes)),
            place, ": this is not a plan, but a protobuf message of another kind");
    return io::TakePlan(def, {name, &locations});
  } catch (const Error&) {
    Require(!io::IsNet(bytes), place, ": this is a net, not a plan; run it with --net");
    throw;
  } catch (const std::bad_alloc&) {
    Fail(place, ": out of memory");
  }
}

ExecutionPlan LoadPlan(const std::filesystem::path& file) {
  return ParsePlan(io::At(file.native(),
                          [&] {
                            io::InputFile input(file);
                            return io::ReadMessageBytes(input, io::kPlanWanted);
                          }),
                   file.native());
}

void SavePlan(const ExecutionPlan& plan, const std::filesystem::path& file) {
  SaveText(io::At(file.native(), [&] { return io::EncodeFor(file, io::ToPlanDef(plan)); }), file);
}

}  // namespace doppio
