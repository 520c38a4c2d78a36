#include <gflags/gflags.h>

#include <string_view>

#include "doppio/runtime/files.h"
#include "doppio/tools/common/command_line.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(output_net, "", "");
DEFINE_string(output_init_net, "", "");

namespace doppio {
namespace {

constexpr std::string_view kHelp =
    R"(Saves an ONNX model as a net and an init net. For example:
  import_onnx --net=model.onnx --output_net=net.pbtxt --output_init_net=init.pb

  --net=FILE               The ONNX model
  --output_net=FILE        The net; binary if the name ends in .pb
  --output_init_net=FILE   Its weights
  --help  --version
)";

void Import() {
  Require(!FLAGS_net.empty() && !FLAGS_output_net.empty() && !FLAGS_output_init_net.empty(),
          "give --net, --output_net and --output_init_net, or see --help");
  tools::CheckNetDestinations({FLAGS_output_net, FLAGS_output_init_net}, {FLAGS_net});
  const Model model = LoadOnnx(FLAGS_net);
  SaveNet(model.init_net, FLAGS_output_init_net);
  SaveNet(model.net, FLAGS_output_net);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Import);
}
