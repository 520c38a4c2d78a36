#include "doppio/runtime/training/plan_net.h"

#include <algorithm>
#include <utility>

#include "doppio/runtime/training/checkpoints.h"
#include "doppio/runtime/training/file_operators.h"

namespace doppio {
namespace {

bool Has(const Net& net, std::string_view type) {
  return std::ranges::count(net.operators, type, &Operator::type) > 0;
}

}  // namespace

NetFootprint::NetFootprint(const Net& net) {
  const FlatNet flat = Flatten(net);
  NameSet before_branches;
  NameSet in_this_branch;
  NameSet* written = &before_branches;
  for (size_t i = 0; i < flat.origins.size(); ++i) {
    const Operator& op = flat.net.operators[i];
    for (const std::string& name : op.inputs) {
      if (!before_branches.contains(name) && !in_this_branch.contains(name)) reads.insert(name);
      if (op.type == "Checkpoint") checkpointed.insert(name);
    }
    writes.insert(op.outputs.begin(), op.outputs.end());
    // Such a Load may leave its outputs as they are.
    if (op.type != "Load" || !op.arguments.contains("allow_incomplete")) {
      written->insert(op.outputs.begin(), op.outputs.end());
    }
    if (flat.origins[i].jump) (written = &in_this_branch)->clear();
  }
  for (const std::string& name : net.external_outputs) {
    if (!writes.contains(name)) reads.insert(name);
  }
}

PlanNet::PlanNet(Net net, Options options, const NetFootprint& footprint)
    : executables_(std::move(net), std::move(options), kAlignment),
      session_(executables_),
      loan_{.reads = footprint.reads,
            .loads_any_blob = std::ranges::any_of(checked().net().operators, WritesAnyBlob)},
      loads_(Has(checked().net(), "Load")) {
  saves_ = Has(checked().net(), "Save") || (loads_ && Has(checked().net(), "Checkpoint"));
  const auto increments = Increments(checked(), 0, checked().size());
  for (BlobId blob = 0; blob < checked().num_blobs(); ++blob) {
    const std::string& name = checked().name(blob);
    loan_.items.push_back({.name = name,
                           .slot = &loan_.workspace.store().Own(name),
                           .is_read = footprint.reads.contains(name),
                           .is_written = checked().is_written(blob),
                           .increment = increments.contains(blob) ? increments.at(blob) : 0});
  }
  session_.WhenDue([this](const CheckedOperator& op, std::vector<Blob> inputs) {
    Defer(op, std::move(inputs));
  });
}

void PlanNet::Launch(BlobStore& store) {
  due_.clear();
  session_.blobs().Attach(store);
  session_.blobs().Rewind();
  session_.OnStream(std::nullopt, [&] { session_.Queue(nullptr); });
  session_.queues().LimitBacklog();
}

// A file cannot wait if the net may load it, or if a While brings its operator round again.
void PlanNet::Defer(const CheckedOperator& op, std::vector<Blob> inputs) {
  const auto write_now = [&](const DueCheckpoint& due) {
    session_.Wait();
    WriteInputsOnly(due);
  };
  const auto earlier = std::ranges::find(due_, op.index, &DueCheckpoint::op);
  if (earlier != due_.end()) {
    if (!loads_) write_now(*earlier);
    due_.erase(earlier);
  }
  due_.push_back({&checked(), op.index, std::move(inputs)});
  if (loads_) write_now(due_.back());
}

}  // namespace doppio
