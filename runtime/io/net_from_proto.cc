#include <utility>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/runtime/io/net_proto.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/source.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio::io {
namespace {

ArgumentValue::NetPointer TakeSubNet(NetDef& def, const Source& source) {
  Require(def.function().empty() && def.import().empty() && !def.has_file() && !def.has_init(),
          source.place(), ": `function`, `import`, `init` and `file` belong to the outermost net");
  return std::make_shared<const Net>(TakeNetAt(def, source));
}

int CountValues(const Argument& arg) {
  return arg.has_from() + arg.has_f() + arg.has_i() + arg.has_s() + !arg.floats().empty() +
         !arg.ints().empty() + !arg.strings().empty() + arg.has_n() + !arg.nets().empty() +
         arg.has_t() + (!arg.tensors().empty() || !arg.qtensors().empty());
}

std::string PlaceOf(const Argument& arg, const Source& source, std::string_view owner) {
  return StrCat(source.place(), ": argument '", Escaped(arg.name()), "' of ", Escaped(owner));
}

ArgumentValue TensorsOf(const Argument& arg) {
  if (arg.has_t()) return FromProto(arg.t());
  std::vector<Tensor> tensors;
  for (const TensorProto& tensor : arg.tensors()) tensors.push_back(FromProto(tensor));
  for (const QTensorProto& tensor : arg.qtensors()) tensors.push_back(FromProto(tensor));
  return tensors;
}

ArgumentValue TakeValue(Argument& arg, const Source& source, std::string_view owner) {
  if (CountValues(arg) == 0) return {};
  if (CountValues(arg) > 1) {
    Fail(PlaceOf(arg, source, owner), " has values in several fields; keep one");
  }
  if (arg.has_from()) return arg.from();
  if (arg.has_f()) return arg.f();
  if (arg.has_i()) return arg.i();
  if (arg.has_s()) return std::move(*arg.mutable_s());
  if (!arg.floats().empty()) return Floats(arg.floats().begin(), arg.floats().end());
  if (!arg.ints().empty()) return Ints(arg.ints().begin(), arg.ints().end());
  if (!arg.strings().empty()) return Strings(arg.strings().begin(), arg.strings().end());
  if (arg.has_n())
    return TakeSubNet(*arg.mutable_n(), source.Of<Argument>(Argument::kNFieldNumber, -1));
  if (arg.nets().empty()) return At(PlaceOf(arg, source, owner), [&] { return TensorsOf(arg); });
  std::vector<ArgumentValue::NetPointer> nets;
  nets.reserve(arg.nets_size());
  for (int i = 0; i < arg.nets_size(); ++i) {
    nets.push_back(
        TakeSubNet(*arg.mutable_nets(i), source.Of<Argument>(Argument::kNetsFieldNumber, i)));
  }
  return nets;
}

template <class Owner>
Arguments TakeArguments(List<Argument>& list, int field_number, const Source& owner_source,
                        std::string_view owner) {
  Arguments arguments;
  for (int i = 0; i < list.size(); ++i) {
    Argument arg = std::move(list[i]);
    const Source source = owner_source.Of<Owner>(field_number, i);
    const ArgumentValue value = TakeValue(arg, source, owner);
    // Caffe2's own front end repeats arguments, with equal values.
    const std::string passed_on = StrCat(kFromPrefix, arg.name());
    Require(!arg.name().starts_with(kFromPrefix), source.place(), ": no argument is named so");
    const auto [earlier, is_new] =
        arguments.emplace(arg.has_from() ? passed_on : arg.name(), value);
    if ((!is_new && earlier->second != value) ||
        arguments.contains(arg.has_from() ? arg.name() : passed_on)) {
      Fail(PlaceOf(arg, source, owner), " is given twice, with different values; keep one");
    }
  }
  return arguments;
}

// As in Caffe2, what an operator's option leaves out comes from the net's.
std::optional<Device> DeviceOf(const DeviceOption& option, std::optional<Device> of_net,
                               const Source& source) {
  const bool has_index = option.has_device_id() || option.has_cuda_gpu_id();
  if (!option.has_device_type() && !(has_index && of_net)) return std::nullopt;
  const bool is_cuda = option.has_device_type() ? option.device_type() == DeviceOption::PROTO_CUDA
                                                : !of_net->is_cpu();
  if (!is_cuda) return kCpu;
  int index = of_net.value_or(kCuda).index;
  if (has_index) index = option.has_device_id() ? option.device_id() : option.cuda_gpu_id();
  if (index < 0) Fail(source.place(), ": device_id is ", index, ", and must be 0 or more");
  return Device{DeviceType::kCuda, index};
}

std::optional<uint32_t> SeedOf(const DeviceOption& option) {
  return option.has_random_seed() ? std::optional(option.random_seed()) : std::nullopt;
}

}  // namespace

Arguments TakeArguments(FunctionDef& def, const Source& source) {
  return TakeArguments<FunctionDef>(*def.mutable_arg(), FunctionDef::kArgFieldNumber, source,
                                    def.name());
}

Operator TakeOperator(OperatorDef& def, std::optional<Device> net_device, const Source& source) {
  Modernize(*def.mutable_input(), OperatorDef::kInputFieldNumber, *def.mutable_inputs(), source);
  Modernize(*def.mutable_output(), OperatorDef::kOutputFieldNumber, *def.mutable_outputs(), source);
  const int arg_field =
      Modernize(*def.mutable_arg(), OperatorDef::kArgFieldNumber, *def.mutable_args(), source);
  return {
      .type = def.type(),
      .inputs = {def.input().begin(), def.input().end()},
      .outputs = {def.output().begin(), def.output().end()},
      .arguments = TakeArguments<OperatorDef>(*def.mutable_arg(), arg_field, source, def.type()),
      .device = DeviceOf(def.device_option(), net_device, source),
      .engine = def.engine(),
      .name = def.name(),
      .random_seed = SeedOf(def.device_option()),
      .is_gradient = def.is_gradient_op(),
      .line = source.line};
}

Net TakeNetAt(NetDef& def, const Source& source) {
  Net net = {.name = def.name(),
             .external_inputs = {def.external_input().begin(), def.external_input().end()},
             .external_outputs = {def.external_output().begin(), def.external_output().end()},
             .arguments = TakeArguments<NetDef>(*def.mutable_arg(), NetDef::kArgFieldNumber, source,
                                                "the net"),
             .device = DeviceOf(def.device_option(), std::nullopt, source),
             .random_seed = SeedOf(def.device_option()),
             .file = source.file};
  const int op_field =
      Modernize(*def.mutable_op(), NetDef::kOpFieldNumber, *def.mutable_operators(), source);
  net.operators.reserve(def.op_size());
  for (int i = 0; i < def.op_size(); ++i) {
    net.operators.push_back(
        TakeOperator(*def.mutable_op(i), net.device, source.Of<NetDef>(op_field, i)));
  }
  if (def.has_init()) {
    net.arguments[kOwnInitNet] =
        TakeSubNet(*def.mutable_init(), source.Of<NetDef>(NetDef::kInitFieldNumber, -1));
  }
  return net;
}

}  // namespace doppio::io
