#include <gflags/gflags.h>

#include <iostream>
#include <ranges>
#include <string>
#include <vector>

#include "doppio/runtime/files.h"
#include "doppio/tools/common/command_line.h"

// kHelp describes them.
DEFINE_string(input_file, "", "");
DEFINE_string(arrays, "", doppio::tools::kList);
DEFINE_string(output_file, "", "");

namespace doppio {
namespace {

constexpr std::string_view kHelp =
    R"(Writes the rows of an npz's arrays to a minidb, for TensorProtosDBInput. For example:
  make_db --input_file=train.npz --arrays=data,label --output_file=train.minidb

  --input_file=FILE.npz   Arrays that agree in their first dimension
  --arrays=a,b            Which of them, in the order of the operator's outputs
  --output_file=FILE      The minidb: a TensorProtos for each row
  --help  --version
)";

void Serve() {
  Require(!FLAGS_input_file.empty() && !FLAGS_output_file.empty(),
          "give --input_file=FILE.npz and --output_file=FILE, or see --help");
  tools::CheckDestinations({FLAGS_output_file}, {FLAGS_input_file});
  const Strings chosen = tools::ListOf("arrays");
  const NamedTensors arrays = LoadTensors(FLAGS_input_file, {chosen.begin(), chosen.end()});
  std::string names;
  for (const std::string& name : std::views::keys(arrays))
    names += (names.empty() ? "" : ",") + Escaped(name);
  std::vector<Tensor> columns;
  for (const std::string& name : chosen) {
    Require(arrays.contains(name), FLAGS_input_file, " has no array '", Escaped(name), "', only ",
            names);
    columns.push_back(arrays.at(name));
  }
  Require(!columns.empty(), "say which arrays go in, and in what order: --arrays=", names);
  SaveRows(columns, FLAGS_output_file);
  std::cout << FLAGS_output_file << ": " << columns[0].shape()[0] << " rows\n";
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
