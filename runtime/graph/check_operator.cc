#include "doppio/runtime/graph/check_operator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/graph/rank_marks.h"

namespace doppio {
namespace {

// Caffe2's front end puts these on operators of any type.
constexpr std::array<std::string_view, 18> kTuningHints = {"allow_broadcast_fastpath",
                                                           "cudnn_exhaustive_search",
                                                           "cudnn_state",
                                                           "deterministic",
                                                           "enable_tensor_core",
                                                           "engine",
                                                           "exhaustive_search",
                                                           "float16_compute",
                                                           "force_algo",
                                                           "force_algo_dgrad",
                                                           "force_algo_fwd",
                                                           "force_algo_wgrad",
                                                           "net_pos",
                                                           "order",
                                                           "shared_buffer",
                                                           "use_cudnn",
                                                           "use_gpu_engine",
                                                           "ws_nbytes_limit"};

void CheckCount(size_t count, const std::vector<SchemaInfo::Port>& ports, const char* noun) {
  const auto optional =
      std::ranges::count(ports, SchemaInfo::Count::kOptional, &SchemaInfo::Port::count);
  const bool unbounded = !ports.empty() && ports.back().count == SchemaInfo::Count::kList;
  // A list that follows an optional one may be empty.
  const size_t least = ports.size() - optional - (unbounded && optional > 0 ? 1 : 0);
  if (count >= least && (unbounded || count <= ports.size())) return;
  Strings names;
  for (const SchemaInfo::Port& port : ports) names.push_back(port.name);
  const std::string wanted = unbounded      ? "at least " + Counted(least, noun)
                             : optional > 0 ? StrCat(least, " to ", ports.size(), ' ', noun, 's')
                                            : Counted(least, noun);
  Fail("it takes ", wanted, names.empty() ? "" : " (" + Join(names, ", ") + ")", ", but has ",
       count);
}

bool IsList(ArgumentKind kind) {
  return kind == ArgumentKind::kInts || kind == ArgumentKind::kFloats ||
         kind == ArgumentKind::kStrings || kind == ArgumentKind::kTensors ||
         kind == ArgumentKind::kNets;
}

void CheckKind(const SchemaInfo::Arg& arg, ArgumentKind given) {
  const bool is_empty = given == ArgumentKind::kEmptyList;
  if (is_empty ? std::ranges::any_of(arg.kinds, IsList)
               : std::ranges::count(arg.kinds, given) > 0) {
    return;
  }
  Fail("the argument `", arg.name, "` ",
       is_empty ? "has no value" : StrCat("is given as `", given, ":`"), "; write it as `",
       Join(arg.kinds, ":` or `"), ":`");
}

void CheckRange(const SchemaInfo::Arg& arg, const ArgumentValue& value) {
  if (!arg.range) return;
  const auto [lowest, highest] = *arg.range;
  const double number = value.kind() == ArgumentKind::kInt
                            ? static_cast<double>(value.as<int64_t>())
                            : value.as<float>();
  if (number >= lowest && number <= highest) return;
  constexpr double kAny = std::numeric_limits<float>::max();
  Fail('`', arg.name, "` is ", value, ", and must be ",
       highest < kAny   ? StrCat("from ", lowest, " to ", highest)
       : lowest > -kAny ? StrCat("finite, and ", lowest, " or more")
                        : "finite");
}

[[noreturn]] void RefuseUnknown(const SchemaInfo& schema, const std::string& name) {
  Require(!name.starts_with(kFromPrefix), "`from` is only for the operators of a function");
  Strings known;
  for (const SchemaInfo::Arg& arg : schema.args) known.push_back(arg.name);
  const std::string nearest = DidYouMean(name, known);
  Fail(schema.type, " has no argument ", Quoted(name),
       !nearest.empty() ? nearest
       : known.empty()  ? "; it takes none"
                        : "; it takes " + Join(known, ", "));
}

}  // namespace

std::string PlaceOf(const Net& net, const Operator& op) {
  std::string place = Escaped(net.file);
  if (op.line > 0) place += StrCat(place.empty() ? "line " : ":", op.line);
  return (place.empty() ? place : place + ": ") + op.within;
}

void CheckAgainstSchema(const Operator& op, const SchemaInfo& schema) {
  CheckCount(op.inputs.size(), schema.inputs, "input");
  // What the nets of an If or a While write need not be listed.
  const bool holds_nets =
      schema.FindArg("then_net") != nullptr || schema.FindArg("loop_net") != nullptr;
  if (!holds_nets) CheckCount(op.outputs.size(), schema.outputs, "output");
  for (const auto& [name, value] : op.arguments) {
    if (const SchemaInfo::Arg* arg = schema.FindArg(name)) {
      CheckKind(*arg, value.kind());
      CheckRange(*arg, value);
    } else if (name != kSameOnEveryRank && std::ranges::count(kTuningHints, name) == 0 &&
               std::ranges::count(schema.ignored_args, name) == 0) {
      RefuseUnknown(schema, name);
    }
  }
  for (const SchemaInfo::Arg& arg : schema.args) {
    if (!arg.required || op.arguments.contains(arg.name)) continue;
    Fail("it needs the argument `", arg.name, "`: add arg { name: \"", arg.name, "\" ",
         arg.kinds.at(0), ": ... }");
  }
  if (schema.validate) schema.validate(op);
}

void CheckNetArguments(const Net& net) {
  for (const std::string& name : std::views::keys(net.arguments)) {
    for (const Operator& op : std::views::reverse(net.operators)) {
      const SchemaInfo* schema = FindSchema(op);
      if (schema == nullptr || schema->FindArg(name) == nullptr) continue;
      Fail(PlaceOf(net, op), "the argument ", Quoted(name),
           " is the net's, where it does nothing; ", "if it is meant for ", op.type,
           ", move it inside that operator's braces");
    }
  }
}

const ArgumentValue& ArgumentOf(const SchemaInfo& schema, const Operator& op,
                                std::string_view name) {
  if (const auto found = op.arguments.find(name); found != op.arguments.end()) return found->second;
  const SchemaInfo::Arg* arg = schema.FindArg(name);
  Require(arg != nullptr && arg->default_value, "it needs the argument `", name, "`");
  return *arg->default_value;
}

void CheckInputDTypes(const SchemaInfo& schema, std::span<const TensorSpec> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const SchemaInfo::Port& port = schema.inputs[std::min(i, schema.inputs.size() - 1)];
    const DType dtype = inputs[i].dtype;
    if (port.dtypes.contains(dtype) || inputs[i] == NotATensor()) continue;
    const bool wants_quantized = (port.dtypes | kQuantizedTypes) == kQuantizedTypes;
    const bool is_quantized = kQuantizedTypes.contains(dtype);
    const char* fix = wants_quantized ? "Quantize" : is_quantized ? "Dequantize" : "Cast";
    Fail("the input ", port.name, " is ", dtype, ", but must be ",
         port.dtypes.members().size() > 1 ? "one of " : "", port.dtypes, "; ", fix, " it first");
  }
}

std::string Place(CheckedOperator& op, const Net& net, const Options& options) {
  const SchemaInfo& schema = *op.schema;
  op.device = options.device.value_or(op.def->device.value_or(net.device.value_or(kCpu)));
  if (schema.runs_on == DeviceType::kCpu) op.device = kCpu;
  if (schema.runs_on == DeviceType::kCuda && op.device.is_cpu() && !options.device) {
    op.device = kCuda;
  }
  if (const World* world = World::IfJoined(); world != nullptr && op.device == kCuda) {
    op.device = world->OwnGpu();
  }
  op.kernel = FindKernel(schema.type, op.device.type, op.def->engine);
  if (op.kernel != nullptr || schema.RunsWithoutKernelOn(op.device.type)) return "";

  op.kernel = FindKernel(schema.type, DeviceType::kCpu, op.def->engine);
  Require(op.kernel != nullptr || schema.RunsWithoutKernelOn(DeviceType::kCpu),
          "it has no kernel for ", op.device, "; --describe_op lists its devices and engines");
  op.device = kCpu;
  return schema.type + " has no CUDA kernel, so it runs on the CPU, with copies around it";
}

}  // namespace doppio
