#include "doppio/tools/net_runner/feeds.h"

#include <map>
#include <string>
#include <utility>

#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"
#include "doppio/tools/common/command_line.h"

namespace doppio::tools {
namespace {

// Floats lie in [-1, 1]. Integers lie in [1, 9], so that they serve as divisors and as indices.
Net RandomFill(const Input& input) {
  const DType dtype = input.dtype;
  Net net;
  if (dtype == DType::kBool || kIntegerTypes.contains(dtype)) {
    const bool is_bool = dtype == DType::kBool;
    net.Add("UniformIntFill", {}, {"drawn"},
            {{"shape", input.shape}, {"min", is_bool ? 0 : 1}, {"max", is_bool ? 1 : 9}});
  } else {
    net.Add("UniformFill", {}, {"drawn"}, {{"shape", input.shape}, {"min", -1.0}, {"max", 1.0}});
  }
  const std::string name(Name(dtype));
  if (kQuantizedTypes.contains(dtype)) {
    net.Add("Quantize", {"drawn"}, {"feed"},
            {{"dtype", name},
             {"Y_scale", 1.0 / 128},
             {"Y_zero_point", dtype == DType::kQUInt8 ? 128 : 0}});
  } else {
    net.Add("Cast", {"drawn"}, {"feed"}, {{"to", name}});
  }
  return net;
}

Tensor RandomTensor(const Input& input, uint64_t seed, int threads) {
  try {
    NumElements(input.shape);
    Workspace workspace;
    Runner(RandomFill(input), {.outputs = {"feed"}, .threads = threads, .seed = seed})
        .Run(workspace);
    return workspace.Fetch("feed");
  } catch (const Error& error) {
    Fail("--input_dims of '", Escaped(input.name), "': ", error.what());
  }
}

// By the file or the flag that each comes from.
std::map<std::string, NamedTensors> LoadFeeds(const Request& request) {
  // A large odd step, so that no feed repeats another's values, or the net's own random fills.
  constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;
  std::map<std::string, NamedTensors> feeds;
  for (const std::string& file : request.npz_files) feeds[file] = LoadTensors(file);
  uint64_t seed = request.options.seed;
  for (const Input& input : request.inputs) {
    seed += kSeedStep;
    feeds["--input"][input.name] = input.file.empty()
                                       ? RandomTensor(input, seed, request.options.threads)
                                       : LoadTensor(input.file);
  }
  return feeds;
}

Workspace Merged(const std::map<std::string, NamedTensors>& feeds) {
  Workspace workspace;
  std::map<std::string_view, std::string_view> sources;
  for (const auto& [source, tensors] : feeds) {
    for (const auto& [name, tensor] : tensors) {
      const auto [earlier, is_new] = sources.emplace(name, source);
      Require(is_new, "the blob ", Quoted(name), " is fed by both ", earlier->second, " and ",
              source, "; keep one");
      workspace.Feed(name, tensor);
    }
  }
  return workspace;
}

void WarnOfUnusedFeeds(Strings feeds, const std::set<std::string>& used) {
  // Operators read Caffe2's own blobs without naming them.
  std::erase_if(feeds, [&](const std::string& name) {
    return used.contains(name) || name.starts_with("__CAFFE2_");
  });
  if (feeds.empty()) return;
  Warn(StrCat("no net uses the feed '", Escaped(feeds[0]), "'",
              DidYouMean(feeds[0], {used.begin(), used.end()}),
              feeds.size() > 1 ? StrCat(", or ", feeds.size() - 1, " more") : ""));
}

}  // namespace

Workspace MakeWorkspace(const Request& request, WeightNames names, Net weights) {
  Net init_net = request.init_net.empty() ? Net() : LoadNet(request.init_net);
  const std::map<std::string, NamedTensors> feeds = LoadFeeds(request);
  Workspace workspace = Merged(feeds);
  const Strings fed = workspace.Names();
  names.AddGiven(workspace);
  names.AddOther(init_net);
  for (Net* net : {&init_net, &weights}) {
    if (!net->operators.empty()) RunInitNet(std::move(*net), workspace, request.options);
  }
  for (const auto& [source, tensors] : feeds) names.Check(tensors, source, false, workspace);
  WarnOfUnusedFeeds(fed, names.used());
  return workspace;
}

}  // namespace doppio::tools
