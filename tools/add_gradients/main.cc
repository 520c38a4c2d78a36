#include <gflags/gflags.h>

#include <iostream>
#include <string>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/runner.h"
#include "doppio/tools/common/command_line.h"

#include "doppio/runtime/io/net_file.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(loss, "loss", "");
DEFINE_string(parameters, "", doppio::tools::kList);
DEFINE_string(output_net, "", "");
DEFINE_string(init_net, "", "");
DEFINE_string(optimizer, "", "");
DEFINE_double(learning_rate, doppio::Optimizer().learning_rate, "");
DEFINE_double(momentum, 0, "");
DEFINE_double(weight_decay, 0, "");
DEFINE_double(clip_norm, 0, "");
DEFINE_string(weights, "", "");
DEFINE_string(output_init_net, "", "");
DEFINE_string(plugins, "", doppio::tools::kFileList);

namespace doppio {
namespace {

using tools::ListOf;

constexpr std::string_view kHelp =
    R"(Adds to a net the operators that compute the gradients of its loss. For example:
  add_gradients --net=net.pbtxt --loss=loss --output_net=train.pbtxt

  --net=FILE                    The forward net, text or binary
  --loss=BLOB                   The blob to differentiate (default: loss)
  --parameters=a,b              Whose gradients are wanted. Default: each blob that the loss
                                depends on and that the init net writes or, without one, is fed
                                A name with * is a pattern.
  --init_net=FILE               The net that makes the parameters
  --weights=FILE                Or a file that holds them, and that will be fed
  --output_net=FILE             The new net; binary if the name ends in .pb
  --plugins=a.so,b.so           Load custom operators

To update the parameters too:
  --optimizer=sgd|adagrad|adam|adamw
  --learning_rate=0.01  --momentum=0  --weight_decay=0  --clip_norm=NORM
  --output_init_net=FILE        The init net, with the optimizer's state

  --help  --version
)";

void CheckFlags() {
  Require(!FLAGS_net.empty(), "no net is given; use --net=FILE, or see --help");
  Require(!FLAGS_output_net.empty(), "say where the new net goes, with --output_net=FILE");
  for (const double number :
       {FLAGS_learning_rate, FLAGS_momentum, FLAGS_weight_decay, FLAGS_clip_norm})
    tools::RequireNoUnderflow(number);
  Strings outputs = {FLAGS_output_net};
  if (FLAGS_optimizer.empty()) {
    for (const char* flag :
         {"learning_rate", "momentum", "weight_decay", "clip_norm", "output_init_net"}) {
      Require(!tools::IsGiven(flag), "--", flag, " needs --optimizer");
    }
  } else {
    Require(!FLAGS_output_init_net.empty(), "an optimizer has state; give --output_init_net=FILE");

    outputs.push_back(FLAGS_output_init_net);
  }
  tools::CheckNetDestinations(outputs, {FLAGS_net, FLAGS_init_net, FLAGS_weights});
}

// The net's own `init` moves there, so that the optimizer's state can follow it.
Net TakeInitNet(Net& net) {
  if (!FLAGS_init_net.empty()) return tools::LoadFilledNet(FLAGS_init_net);
  if (!net.arguments.contains(io::kOwnInitNet)) return {};
  Net init_net = *net.arguments.at(io::kOwnInitNet).as<ArgumentValue::NetPointer>();
  if (!FLAGS_optimizer.empty()) net.arguments.erase(io::kOwnInitNet);
  return init_net;
}

// The float tensors that the init net makes, or that the file holds.
Strings Weights(const Net& init_net) {
  Workspace workspace;
  if (!FLAGS_weights.empty()) workspace.Feed(LoadTensors(FLAGS_weights, {}));
  try {
    RunInitNet(init_net, workspace, {.device = kCpu});
  } catch (const Error& error) {
    Fail(error.what(),
         "\nThe init net is run to find the weights; --parameters names them without that.");
  }
  Strings names = workspace.Names();
  std::erase_if(names, [&](const std::string& name) {
    const Blob blob = workspace.Get(name);
    return !blob.is_tensor() || !kFloatTypes.contains(blob.tensor().dtype());
  });
  return names;
}

void Serve() {
  CheckFlags();
  for (const std::string& plugin : ListOf("plugins")) LoadPlugin(plugin);
  Net net = tools::LoadFilledNet(FLAGS_net);
  Net init_net = TakeInitNet(net);
  const bool has_weights = !(FLAGS_init_net + FLAGS_weights).empty() || !init_net.operators.empty();
  Require(FLAGS_optimizer.empty() || has_weights || !FLAGS_parameters.empty(),
          "say what to update, with --init_net or --parameters");
  GradientOptions options = {ListOf("parameters")};
  const bool names_all =
      !options.parameters.empty() && Join(options.parameters, "").find('*') == std::string::npos;
  if (!names_all && has_weights) options.candidates = Weights(init_net);
  const Gradients gradients = AddGradients(net, FLAGS_loss, options);
  if (!FLAGS_optimizer.empty()) {
    net.Add("EnforceFinite", {FLAGS_loss}, {});
    AddOptimizer(init_net, net, gradients,
                 {.method = FLAGS_optimizer,
                  .learning_rate = static_cast<float>(FLAGS_learning_rate),
                  .momentum = static_cast<float>(FLAGS_momentum),
                  .weight_decay = static_cast<float>(FLAGS_weight_decay),
                  .clip_norm = static_cast<float>(FLAGS_clip_norm)});
  }
  const Runner checked(net, {.device = kCpu});
  if (!FLAGS_optimizer.empty()) SaveNet(init_net, FLAGS_output_init_net);
  SaveNet(net, FLAGS_output_net);
  for (const auto& [parameter, gradient] : gradients) {
    std::cout << Escaped(parameter + ": " + gradient.values +
                         (gradient.indices.empty() ? "" : ", in the rows " + gradient.indices))
              << '\n';
  }
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
