// The runtime writes these operators' nets out in line (runtime/graph/control_flow.h), so they have
// no kernels.

#include "doppio/operators/builtin.h"

namespace doppio {
namespace {

constexpr const char* kBlobsDoc = "Blobs that its nets use. They need not be listed.";

Schema Conditional(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .InputList("condition", kAllTypes, std::string("One bool, and then: ") + kBlobsDoc)
      .OutputList("outputs", kBlobsDoc)
      .Dynamic()
      .RunsOn(DeviceType::kCpu);
}

}  // namespace

DOPPIO_OPERATORS(control_flow, registry) {
  registry.Add(Conditional("If", "Runs one of two nets, on the blobs of the net around it.")
                   .RequiredArg("then_net", {ArgumentKind::kNet}, "Runs if the condition is true.")
                   .OptionalArg("else_net", {ArgumentKind::kNet}, "Runs if it is false."));
  registry.Add(
      Conditional("While", "Repeats a net, on the blobs of the net around it.")
          .RequiredArg("loop_net", {ArgumentKind::kNet}, "Runs while the condition is true.")
          .OptionalArg("cond_net", {ArgumentKind::kNet}, "Runs before each test."));
  registry.Add(
      Schema("Do")
          .Doc("Runs a net whose blobs are its own, but for those that `inner_blobs` names.")
          .InputList("inputs", kAllTypes, "Outer blobs, and last a scope from CreateScope.")
          .OutputList("outputs", "Outer blobs, and last the scope.")
          .RequiredArg("net", {ArgumentKind::kNet}, "The net.")
          .Arg("inner_blobs", Strings{}, "The blobs that it shares, by their names inside.")
          .Arg("outer_blobs_idx", Ints{},
               "For each of those, its place among the inputs and then the outputs, scopes aside.")
          .IgnoredArgs({"copy_external_blobs", "reuse_workspace", "saved_fwd_blobs"})
          .Dynamic()
          .RunsOn(DeviceType::kCpu));
  registry.Add(Schema("CreateScope")
                   .Doc("Names a scope for Do. The blob itself is an empty tensor.")
                   .Output("scope")
                   .Expression([](const OpContext&, const Exprs&) {
                     return Exprs{Constant(Tensor({DType::kUInt8, {0}}))};
                   }));
}

}  // namespace doppio
