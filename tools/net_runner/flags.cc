#include "doppio/tools/net_runner/flags.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/safetensors.h"
#include "doppio/runtime/io/table.h"
#include "doppio/tools/common/command_line.h"
#include "doppio/tools/net_runner/literals.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(plan, "", "");
DEFINE_string(watch, "", doppio::tools::kList);
DEFINE_bool(resume, false, "");
DEFINE_string(resume_from, "", "");
DEFINE_bool(overwrite, false, "");
DEFINE_string(init_net, "", "");
DEFINE_string(input, "", doppio::tools::kList);
DEFINE_string(input_file, "", doppio::tools::kFileList);
DEFINE_string(weights, "", doppio::tools::kFileList);
DEFINE_string(feed, "", doppio::tools::kList);
DEFINE_string(input_dims, "", doppio::tools::kList);
DEFINE_string(input_type, "", doppio::tools::kList);
DEFINE_string(output, "", doppio::tools::kList);
DEFINE_string(output_file, "", "");
DEFINE_string(output_folder, "", "");
DEFINE_string(device, "", "");
DEFINE_int32(threads, 0, "");
DEFINE_string(cpu_isa, "", "");
DEFINE_uint64(seed, 0, "");
DEFINE_string(precision, "fp32", "");
DEFINE_bool(optimize, true, "");
DEFINE_string(plugins, "", doppio::tools::kFileList);
DEFINE_string(state, "", doppio::tools::kList);
DEFINE_int32(repeat, 1, "");
DEFINE_int32(warmup, 0, doppio::tools::kLastCounts);
DEFINE_int32(iter, 10, doppio::tools::kLastCounts);
DEFINE_bool(run_individual, false, "");
DEFINE_string(report, "", "");
DEFINE_string(trace, "", "");
DEFINE_bool(check, false, "");
DEFINE_bool(explain, false, "");
DEFINE_string(dot, "", "");
DEFINE_bool(describe_model, false, "");
DEFINE_bool(list_ops, false, "");
DEFINE_string(describe_op, "", "");

// Caffe2's tuning flags, which change nothing.
DEFINE_string(engine, "", "");
DEFINE_bool(force_engine, false, "");
DEFINE_string(algo, "", "");
DEFINE_bool(force_algo, false, "");
DEFINE_int32(opt, 0, "");

namespace doppio::tools {
namespace {

constexpr std::string_view kHelp =
    R"(Runs a net of operators on the CPU or an NVIDIA GPU. For example:
  net_runner --net=net.pbtxt --input_file=in.npz --output_file=out.npz --device=cuda

  --net=FILE  --init_net=FILE       A NetDef or an ONNX model; the init net runs first
  --plan=FILE  --watch=loss,lr      A PlanDef, in place of --net; blobs to show as it runs
  --resume  --resume_from=FILE  --overwrite   Go on from a checkpoint; or start over on them
  --input_file=in.npz  --weights=model.safetensors      Feed every array under its name
  --input=a,b --input_file=a.jpg,b.csv  --feed='c=[1,2]'   Feed one file a blob; feed a literal
  --input=a,b --input_dims="1,3;3" --input_type=float   Feed seeded random values
  --output=x,y                      Blobs to fetch, or * (default: the net's outputs)
  --output_file=out.npz             Or .safetensors, .csv, .png, .npy (default: print them)
  --output_folder=DIR               Save each as a BlobProto
  --state=OUTPUT=INPUT  --repeat=N  Feed outputs to the next run, with * as a wildcard; run N times
  --device=cpu|cuda|cuda:N          Override every device_option
  --threads=N  --cpu_isa=NAME       CPU threads; the best instruction set to use
  --precision=fp32|tf32|fp16|bf16   The lowest precision for matrix work
  --seed=N  --optimize=false        Random seed; one kernel an operator, in file order
  --warmup=N  --iter=N  --run_individual   Time the net, and each step (default: one run)
  --report=FILE  --trace=FILE       Write the timing as JSON; write a Chrome trace
  --check  --explain  --dot=FILE    Check the net; print its compiled steps; draw it
  --plugins=a.so,b.pbtxt            Load custom operators
  --list_ops  --describe_op=NAME  --describe_model   List the operators; describe one, or the net
  --help  --version
)";

constexpr int kMaxThreads = 1024;

Shape ParseDims(const std::string& text) {
  Shape shape;
  for (const std::string& size : Items(text)) {
    const char* end = size.data() + size.size();
    const auto parsed = std::from_chars(size.data(), end, shape.emplace_back());
    Require(parsed.ec == std::errc() && parsed.ptr == end && shape.back() >= 0, "--input_dims: '",
            size, "' is not a size; write shapes like this: --input_dims=\"1,3,224,224;10\"");
  }
  return shape;
}

DType ParseInputType(std::string_view name) {
  // Caffe2 spells one of them "uint8_t".
  const std::optional<DType> dtype = ParseDType(name.substr(0, name.rfind("_t")));
  Require(dtype.has_value(), "--input_type: '", Escaped(name), "' is not one of ", kAllTypes,
          "; separate types with ';'");
  return *dtype;
}

void RequireOneForEach(const std::vector<Input>& inputs, size_t count, std::string_view flag,
                       std::string_view advice) {
  Require(count == inputs.size(), "--input names ", inputs.size(), " blobs, but ", flag, " has ",
          count, " entries; ", advice);
}

constexpr std::string_view kSemicolons = "separate them with ';', and quote the value";

void AddTypes(std::vector<Input>& inputs) {
  std::vector<std::string> types = Split(Join(ValuesOf("input_type"), ";"), ';');
  if (types.size() == 1) types.resize(inputs.size(), std::string(types.front()));
  RequireOneForEach(inputs, types.size(), "--input_type", kSemicolons);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i].dtype = ParseInputType(types[i]);
}

void AddDims(std::vector<Input>& inputs) {
  const std::vector<std::string> dims = Split(Join(ValuesOf("input_dims"), ";"), ';');
  RequireOneForEach(inputs, dims.size(), "--input_dims", kSemicolons);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i].shape = ParseDims(dims[i]);
}

// NAME=VALUE or NAME:DTYPE=VALUE.
Input ParseFeed(const std::string& text) {
  const size_t equals = text.rfind('=');
  Require(equals != std::string::npos, "--feed takes NAME=VALUE, as in --feed='ids=[[1, 2]]'");
  Input input = {text.substr(0, equals)};
  if (const size_t colon = input.name.rfind(':'); colon != std::string::npos) {
    input.dtype = ParseDType(input.name.substr(colon + 1));
    if (input.dtype) input.name.resize(colon);
  }
  input.literal = io::At("--feed of '" + input.name + "'",
                         [&] { return ParseLiteral(text.substr(equals + 1)); });
  return input;
}

void AddFiles(Request& request) {
  const bool takes_files = !request.inputs.empty() && !IsGiven("input_dims");
  const Strings of_one = {".npy", ".pb", ".jpg", ".jpeg", ".png"};
  request.files_of_arrays = ListOf("weights");
  Strings files;
  for (const std::string& file : ListOf("input_file")) {
    const bool has_names =
        !takes_files || io::ExtensionOf(file) == ".npz" || io::IsSafetensors(file);
    Require(takes_files || std::ranges::count(of_one, io::ExtensionOf(file)) == 0, file,
            " holds one tensor; ",
            IsGiven("input_dims") ? "leave out --input_dims" : "name its blob with --input=NAME");
    (has_names ? request.files_of_arrays : files).push_back(file);
  }
  Require(
      !IsGiven("input_type") || IsGiven("input_dims") || std::ranges::any_of(files, io::IsTable),
      "--input_type needs --input_dims, or a CSV file");
  if (!takes_files) return;
  Require(IsGiven("input_file"), "--input needs --input_file or --input_dims");
  Require(!files.empty(), "an npz names its own arrays, as safetensors does; leave out --input");
  RequireOneForEach(request.inputs, files.size(), "--input_file", "give one file for each");
  for (size_t i = 0; i < files.size(); ++i) request.inputs[i].file = files[i];
}

void AddFeeds(Request& request) {
  std::set<std::string> names;
  for (const std::string& name : ListOf("input")) {
    Require(names.insert(name).second, "--input names '", Escaped(name), "' twice");
    request.inputs.push_back({name});
  }
  if (IsGiven("input_dims")) AddDims(request.inputs);
  AddFiles(request);
  if (IsGiven("input_type")) AddTypes(request.inputs);
  for (const std::string& text : ValuesOf("feed")) {
    const std::string& name = request.inputs.emplace_back(ParseFeed(text)).name;
    Require(names.insert(name).second, "the blob ", Quoted(name), " is fed twice; keep one");
  }
}

Precision ParsePrecision(const std::string& name) {
  const std::map<std::string, Precision> precisions = {{"fp32", Precision::kFp32},
                                                       {"tf32", Precision::kTf32},
                                                       {"fp16", Precision::kFp16},
                                                       {"bf16", Precision::kBf16}};
  Require(precisions.contains(name), "--precision takes fp32, tf32, fp16 or bf16, not '",
          Escaped(name), "'");
  return precisions.at(name);
}

Options ParseOptions() {
  Require(FLAGS_threads >= 0 && FLAGS_threads <= kMaxThreads, "--threads takes 1 to ", kMaxThreads,
          ", or 0 for one a core, not ", FLAGS_threads);
  const std::vector<std::string> outputs = ListOf("output");
  Options options = {.keep_all = std::ranges::count(outputs, "*") > 0,
                     .threads = FLAGS_threads,
                     .seed = FLAGS_seed,
                     .precision = ParsePrecision(FLAGS_precision),
                     .optimize = FLAGS_optimize,
                     .state = ListOf("state")};
  if (IsGiven("device")) options.device = ParseDevice(FLAGS_device);
  std::set<std::string> seen;
  for (const std::string& name : outputs) {
    if (name != "*" && seen.insert(name).second) options.outputs.push_back(name);
  }
  return options;
}

void AddTiming(Request& request) {
  Require(FLAGS_warmup >= 0, "--warmup takes 0 or more, not ", FLAGS_warmup);
  Require(FLAGS_iter >= 1, "--iter takes 1 or more, not ", FLAGS_iter);
  request.timed = IsGiven("warmup") || IsGiven("iter") || FLAGS_run_individual;
  request.warmup = FLAGS_warmup;
  Require(FLAGS_repeat >= 1, "--repeat takes 1 or more, not ", FLAGS_repeat);
  Require(!request.timed || !IsGiven("repeat"),
          "--repeat does not time the net; give --iter alone");
  request.iter = request.timed ? FLAGS_iter : FLAGS_repeat;
  request.run_individual = FLAGS_run_individual;
}

void AddPlan(Request& request) {
  request.plan = FLAGS_plan;
  request.watch = ListOf("watch");
  request.resume = FLAGS_resume;
  request.resume_from = FLAGS_resume_from;
  request.overwrite = FLAGS_overwrite;
  for (const char* flag : {"watch", "resume", "resume_from", "overwrite"}) {
    Require(!IsGiven(flag) || !request.plan.empty(), "--", flag, " needs --plan");
  }
  for (const char* flag :
       {"net", "warmup", "iter", "run_individual", "report", "trace", "dot", "state", "repeat"}) {
    Require(!IsGiven(flag) || request.plan.empty(), "--", flag,
            " is for one net, and does not go with --plan, whose steps say what runs how often");
  }
}

void WarnOfFlagsWithNoEffect() {
  for (const char* flag : {"engine", "force_engine", "algo", "force_algo", "opt"}) {
    if (IsGiven(flag)) Warn(StrCat("--", flag, " changes nothing: Doppio chooses its own kernels"));
  }
  for (const char* flag :
       {"output_file", "output_folder", "warmup", "iter", "run_individual", "report", "trace"}) {
    if (FLAGS_check && IsGiven(flag)) {
      Warn(StrCat("--", flag, " changes nothing: --check does not run the net"));
    }
  }
}

}  // namespace

Request ParseFlags(std::span<char* const> arguments) {
  SetFlags(arguments, __FILE__);
  if (IsGiven("help") || IsGiven("version")) {
    return {.help = IsGiven("help"), .version = IsGiven("version")};
  }
  Request request = {.list_ops = FLAGS_list_ops,
                     .describe_model = FLAGS_describe_model,
                     .describe_op = FLAGS_describe_op,
                     .net = FLAGS_net,
                     .init_net = FLAGS_init_net,
                     .plugins = ListOf("plugins"),
                     .cpu_isa = FLAGS_cpu_isa,
                     .options = ParseOptions(),
                     .output_file = FLAGS_output_file,
                     .output_folder = FLAGS_output_folder,
                     .report = FLAGS_report,
                     .trace = FLAGS_trace,
                     .check = FLAGS_check,
                     .explain = FLAGS_explain,
                     .dot = FLAGS_dot};
  AddFeeds(request);
  AddTiming(request);
  AddPlan(request);
  WarnOfFlagsWithNoEffect();
  return request;
}

std::string_view Help() { return kHelp; }

}  // namespace doppio::tools
