#include "doppio/runtime/io/plan_state.h"

#include "doppio/core/error.h"
#include "doppio/proto/checkpoint.pb.h"

namespace doppio::io {
namespace {

constexpr int kVersion = 1;

}  // namespace

std::string EncodeState(const SavedState& state) {
  PlanState proto;
  proto.set_version(kVersion);
  proto.set_nets_run(state.nets_run);
  proto.set_run_start(state.run_start);
  proto.set_last_start(state.last_start);
  proto.mutable_run_number()->Add(state.run_numbers.begin(), state.run_numbers.end());
  for (const SavedState::Step& step : state.steps) {
    PlanState::Step& added = *proto.add_step();
    added.set_name(step.name);
    added.set_parts(step.parts);
    added.set_iteration(step.iteration);
    added.set_next_part(step.next_part);
    added.set_stopped(step.stopped);
  }
  for (const SavedState::Blob& blob : state.blobs) {
    PlanState::Blob& added = *proto.add_blob();
    added.set_name(blob.name);
    added.set_scope(blob.scope);
    added.set_key(blob.key);
    added.set_is_bfloat16(blob.is_bfloat16);
    added.set_first_spec(blob.first_spec);
  }
  for (const SavedState::Reader& reader : state.readers) {
    PlanState::Reader& added = *proto.add_reader();
    added.set_name(reader.name);
    added.set_scope(reader.scope);
    added.set_rows_read(reader.rows_read);
    added.set_source(reader.source);
  }
  for (const SavedState::Operator& op : state.operators) {
    PlanState::Operator& added = *proto.add_op();
    added.set_net(op.net);
    added.set_index(op.index);
    added.set_type(op.type);
    added.set_state(op.state);
  }
  return proto.SerializeAsString();
}

SavedState DecodeState(const std::string& bytes) {
  PlanState proto;
  Require(proto.ParseFromString(bytes) && proto.has_version(), "the plan's state is damaged");
  Require(proto.version() == kVersion, "the plan's state has version ", proto.version(),
          ", and this Doppio reads version ", kVersion, "; resume with a newer one");
  SavedState state = {.nets_run = proto.nets_run(),
                      .run_start = proto.run_start(),
                      .last_start = proto.last_start(),
                      .run_numbers = {proto.run_number().begin(), proto.run_number().end()}};
  for (const PlanState::Step& step : proto.step()) {
    state.steps.push_back(
        {step.name(), step.parts(), step.iteration(), step.next_part(), step.stopped()});
  }
  for (const PlanState::Blob& blob : proto.blob()) {
    state.blobs.push_back(
        {blob.name(), blob.scope(), blob.key(), blob.is_bfloat16(), blob.first_spec()});
  }
  for (const PlanState::Reader& reader : proto.reader()) {
    state.readers.push_back({reader.name(), reader.scope(), reader.rows_read(), reader.source()});
  }
  for (const PlanState::Operator& op : proto.op())
    state.operators.push_back({op.net(), op.index(), op.type(), op.state()});
  return state;
}

}  // namespace doppio::io
