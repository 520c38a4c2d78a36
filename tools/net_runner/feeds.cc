#include "doppio/tools/net_runner/feeds.h"

#include <map>
#include <string>
#include <utility>

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/numbers.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/table.h"
#include "doppio/runtime/runner.h"
#include "doppio/tools/common/command_line.h"

namespace doppio::tools {
namespace {

// Floats lie in [-1, 1]. Integers lie in [1, 9], so that they serve as divisors and as indices.
Net RandomFill(const Input& input) {
  const DType dtype = input.dtype.value_or(DType::kFloat32);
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

// Text has no dtype, so the net's first reader decides. A spreadsheet saves 2.0 as 2, so in a table
// only indices and labels are taken for integers.
Tensor TypedForReader(const Tensor& numbers, DTypeSet taken, bool is_table) {
  using enum DType;
  const std::vector<DType> dtypes = taken.members();
  const bool takes_indices = !taken.contains(kFloat32) || !taken.contains(kInt8);
  if (numbers.dtype() != kFloat64 && taken.contains(numbers.dtype()) &&
      (!is_table || takes_indices))
    return numbers;
  return io::Narrowed(numbers, taken.contains(kFloat32) ? kFloat32 : dtypes.back());
}

Tensor GivenTensor(const Input& input, const WeightNames& names) {
  const bool is_table = io::IsTable(input.file);
  if (!is_table && !input.literal.defined()) {
    Tensor tensor = LoadTensor(input.file);
    Require(input.dtype.value_or(tensor.dtype()) == tensor.dtype(), input.file, " holds ",
            tensor.dtype(), ", which --input_type cannot change");
    return tensor;
  }
  return io::At(is_table ? input.file : "--feed of '" + input.name + "'", [&] {
    const Tensor numbers = is_table ? io::Table(input.file).Matrix() : input.literal;
    return TypedForReader(
        numbers, input.dtype ? DTypeSet{*input.dtype} : names.DTypesOf(input.name), is_table);
  });
}

NamedTensors GivenArrays(const std::string& file, const WeightNames& names, bool needs_all) {
  if (!io::IsTable(file)) return needs_all ? LoadTensors(file) : LoadTensors(file, names.used());
  return io::At(file, [&] {
    NamedTensors columns = io::Table(file).Columns(
        [&](const std::string& name) { return needs_all || names.used().contains(name); });
    for (auto& [name, column] : columns)
      column = TypedForReader(column, names.DTypesOf(name), true);
    return columns;
  });
}

// By the file or the flag that each comes from.
std::map<std::string, NamedTensors> LoadFeeds(const Request& request, const WeightNames& names) {
  // A large odd step, so that no feed repeats another's values, or the net's own random fills.
  constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;
  std::map<std::string, NamedTensors> feeds;
  for (const std::string& file : request.files_of_arrays)
    feeds[file] = GivenArrays(file, names, request.options.keep_all);
  uint64_t seed = request.options.seed;
  for (const Input& input : request.inputs) {
    seed += kSeedStep;
    const bool is_random = input.file.empty() && !input.literal.defined();
    feeds[input.literal.defined() ? "--feed" : "--input"][input.name] =
        is_random ? RandomTensor(input, seed, request.options.threads) : GivenTensor(input, names);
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
  names.AddOther(init_net);
  const std::map<std::string, NamedTensors> feeds = LoadFeeds(request, names);
  Workspace workspace = Merged(feeds);
  Strings fed = workspace.Names();
  names.AddGiven(workspace);
  for (Net* net : {&init_net, &weights}) {
    if (!net->operators.empty()) RunInitNet(std::move(*net), workspace, request.options);
  }
  for (const auto& [source, tensors] : feeds) names.Check(tensors, source, false, workspace);
  // A file of weights often holds more than one net reads.
  const auto is_used = [&](const auto& array) { return names.used().contains(array.first); };
  for (const std::string& file : ListOf("weights")) {
    if (std::ranges::any_of(feeds.at(file), is_used))
      std::erase_if(fed, [&](const std::string& name) { return feeds.at(file).contains(name); });
  }
  WarnOfUnusedFeeds(fed, names.used());
  return workspace;
}

}  // namespace doppio::tools
