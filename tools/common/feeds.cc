#include "doppio/tools/common/feeds.h"

#include <optional>
#include <string>
#include <utility>

#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"

namespace doppio::net_runner {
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
    Fail("--input_dims of '", input.name, "': ", error.what());
  }
}

}  // namespace

Workspace LoadFeeds(const Request& request) {
  // A large odd step, so that no feed repeats another's values, or the net's own random fills.
  constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;
  Workspace workspace;
  for (const std::string& file : request.npz_files) workspace.Feed(LoadTensors(file));
  uint64_t seed = request.options.seed;
  for (const Input& input : request.inputs) {
    seed += kSeedStep;
    workspace.Feed(input.name, input.file.empty()
                                   ? RandomTensor(input, seed, request.options.threads)
                                   : LoadTensor(input.file));
  }
  return workspace;
}

void AddBlobNames(const Net& net, BlobNames& names) {
  names.insert(net.external_inputs.begin(), net.external_inputs.end());
  names.insert(net.external_outputs.begin(), net.external_outputs.end());
  for (const Operator& op : net.operators) {
    names.insert(op.inputs.begin(), op.inputs.end());
    names.insert(op.outputs.begin(), op.outputs.end());
    for (const auto& [name, value] : op.arguments) {
      if (value.kind() == ArgumentKind::kNet)
        AddBlobNames(*value.as<ArgumentValue::NetPointer>(), names);
    }
  }
}

void WarnOfUnusedFeeds(const Workspace& feeds, const BlobNames& used) {
  Strings unused = feeds.Names();
  // Operators read Caffe2's own blobs without naming them.
  std::erase_if(unused, [&](const std::string& name) {
    return used.contains(name) || name.starts_with("__CAFFE2_");
  });
  if (unused.empty()) return;
  Warn(StrCat("no net uses the feed '", unused[0], "'",
              DidYouMean(unused[0], {used.begin(), used.end()}),
              unused.size() > 1 ? StrCat(", or ", unused.size() - 1, " more") : ""));
}

// An empty file is a valid net, and more often a failed export.
Net WarnIfEmpty(Net net) {
  if (net.operators.empty()) Warn(net.file + " has no operators");
  return net;
}

Workspace MakeWorkspace(const Request& request, BlobNames used, Net weights) {
  std::optional<Net> init_net;
  if (!request.init_net.empty()) init_net = WarnIfEmpty(LoadNet(request.init_net));
  Workspace workspace = LoadFeeds(request);
  if (init_net) AddBlobNames(*init_net, used);
  WarnOfUnusedFeeds(workspace, used);
  if (init_net) RunInitNet(std::move(*init_net), workspace, request.options);
  if (!weights.operators.empty()) RunInitNet(std::move(weights), workspace, request.options);
  return workspace;
}

}  // namespace doppio::net_runner
