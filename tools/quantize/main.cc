#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/quantize.h"
#include "doppio/runtime/runner.h"
#include "doppio/tools/common/command_line.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(init_net, "", "");
DEFINE_string(weights, "", "");
DEFINE_string(calibration, "", "");
DEFINE_string(output_net, "", "");
DEFINE_string(output_init_net, "", "");
DEFINE_string(scheme, "static", "");
DEFINE_int32(block_size, doppio::QuantizeOptions().block_size, "");
DEFINE_string(observer, "histogram", "");
DEFINE_string(exclude, "", doppio::tools::kList);
DEFINE_string(plugins, "", doppio::tools::kFileList);
DEFINE_int32(threads, 0, "");

namespace doppio {
namespace {

namespace fs = std::filesystem;
using tools::ListOf;

constexpr std::string_view kHelp =
    R"(Rewrites a float net for 8-bit or 4-bit numbers. For example:
  quantize --net=net.pb --init_net=init.pb --calibration=samples \
           --output_net=int8_net.pb --output_init_net=int8_init.pb

  --net=FILE  --init_net=FILE   The float model: NetDefs, text or binary, or ONNX
  --weights=FILE                npz or safetensors; they win over the init net's
  --scheme=static|dynamic|4bit  8 bits, calibrated (default); 8 bits, with no data; 4-bit weights
  --block_size=32               For 4bit: so many weights share a scale
  --calibration=DIR             For static: a folder of npz files, or one; each feeds one run
  --output_net=FILE             The new net; binary if the name ends in .pb
  --output_init_net=FILE        Its weights
  --observer=histogram|minmax   Ranges of least error (default), or that clip nothing
  --exclude=a,b                 Operators to leave in float: by type, name, output or #index
  --threads=N                   CPU threads
  --plugins=a.so,b.so           Load custom operators
  --help  --version
)";

std::vector<CalibrationBatch> FindBatches() {
  const fs::path place = FLAGS_calibration;
  if (FLAGS_scheme != "static") return {};
  Require(!place.empty(), "no calibration data is given; use --calibration=DIR, a folder of npz ",
          "files that hold real inputs, or --scheme=dynamic, which needs none");
  Require(fs::exists(place), "--calibration: ", place, " does not exist");
  std::vector<fs::path> files = {place};
  if (fs::is_directory(place)) {
    files.assign(fs::directory_iterator(place), {});
    std::erase_if(files, [](const fs::path& file) {
      return file.extension() != ".npz" || file.filename().string().starts_with('.');
    });
    Require(!files.empty(), "there is no calibration data: ", place, " has no .npz file");
    std::ranges::sort(files);
  }
  std::vector<CalibrationBatch> batches;
  batches.reserve(files.size());
  for (const fs::path& file : files)
    batches.push_back({file.string(), [file] { return LoadTensors(file); }});
  return batches;
}

void DrawProgress(size_t done, size_t total) {
  constexpr size_t kWidth = 40;
  std::string bar(kWidth * done / total, '#');
  bar.resize(kWidth);
  // The cursor goes back, so that whatever comes next replaces the bar.
  std::cerr << StrCat('[', bar, "] ", done, '/', total, " runs", done == total ? '\n' : '\r');
}

QuantizeOptions ReadOptions() {
  using enum QuantizationScheme;
  const std::map<std::string, QuantizationScheme> schemes = {
      {"static", kStatic}, {"dynamic", kDynamic}, {"4bit", kFourBits}};
  Require(schemes.contains(FLAGS_scheme), "--scheme takes static, dynamic or 4bit, not '",
          Escaped(FLAGS_scheme), "'");
  for (const auto& [flag, scheme] :
       {std::pair{"calibration", "static"}, {"observer", "static"}, {"block_size", "4bit"}})
    Require(!tools::IsGiven(flag) || FLAGS_scheme == scheme, "--", flag,
            " is for --scheme=", scheme);
  Require(FLAGS_observer == "histogram" || FLAGS_observer == "minmax",
          "--observer takes histogram or minmax, not '", Escaped(FLAGS_observer), "'");
  return {.observer = FLAGS_observer == "minmax" ? ObserverKind::kMinMax : ObserverKind::kHistogram,
          .exclude = ListOf("exclude"),
          .threads = FLAGS_threads,
          .progress = isatty(STDERR_FILENO) != 0 ? DrawProgress : nullptr,
          .scheme = schemes.at(FLAGS_scheme),
          .block_size = FLAGS_block_size};
}

void PrintReport(const Net& net, const QuantizedModel& model) {
  const bool has_ranges = FLAGS_scheme == "static";
  std::cout << (FLAGS_scheme == "4bit" ? "Narrow" : "8-bit") << " layers: " << model.layers.size()
            << '\n';
  if (!model.layers.empty())
    std::cout << "   error" << (has_ranges ? "      scale  zero" : "") << "  operator -> blob\n";
  for (const auto& [type, blob, range, error] : model.layers) {
    std::cout << StrCat(std::fixed, std::setprecision(2), std::setw(7), 100 * error, '%');
    if (has_ranges)
      std::cout << StrCat(std::scientific, std::setprecision(2), std::setw(11), range.scales[0],
                          std::setw(6), range.zero_points[0]);
    std::cout << "  " << type << " -> " << Escaped(blob) << '\n';
  }
  std::cout << "Left as they were: " << model.float_operators.size() << '\n';
  for (const auto& [index, reason] : model.float_operators) {
    const Operator& op = net.operators[index];
    std::cout << "  #" << index << ' ' << op.type
              << (op.outputs.empty() ? "" : " -> " + Escaped(op.outputs[0])) << ": " << reason
              << '\n';
  }
}

void Serve() {
  Require(!FLAGS_net.empty(), "no net is given; use --net=FILE, or see --help");
  const QuantizeOptions options = ReadOptions();
  const std::vector<CalibrationBatch> batches = FindBatches();
  Require(!FLAGS_output_net.empty() && !FLAGS_output_init_net.empty(),
          "give both --output_net=FILE and --output_init_net=FILE");
  tools::CheckNetDestinations({FLAGS_output_net, FLAGS_output_init_net},
                              {FLAGS_net, FLAGS_init_net, FLAGS_weights, FLAGS_calibration});
  for (const std::string& plugin : ListOf("plugins")) LoadPlugin(plugin);
  Model loaded = LoadModel(FLAGS_net);
  const Net& net = loaded.net;
  Workspace weights;
  WeightNames names;
  names.AddReader(net);
  const NamedTensors arrays =
      FLAGS_weights.empty() ? NamedTensors() : LoadTensors(FLAGS_weights, names.used());
  weights.Feed(arrays);
  names.AddGiven(weights);
  Net init_net = FLAGS_init_net.empty() ? Net() : tools::LoadFilledNet(FLAGS_init_net);
  names.AddOther(init_net);
  for (Net* maker : {&init_net, &loaded.init_net})
    RunInitNet(std::move(*maker), weights, {.device = kCpu, .threads = options.threads});
  Workspace inputs;
  if (!batches.empty()) inputs.Feed(batches[0].load());
  names.AddGiven(inputs);
  names.Check(arrays, FLAGS_weights, true, weights);

  const QuantizedModel model = QuantizeNet(net, weights, batches, options);
  if (model.layers.empty()) Warn("nothing in " + FLAGS_net + " could be quantized");
  SaveNet(model.init_net, FLAGS_output_init_net);
  SaveNet(model.net, FLAGS_output_net);
  PrintReport(net, model);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
