#include <variant>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/runtime/io/net_proto.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio::io {
namespace {

// Puts each kind of value in its field.
struct ValueWriter {
  Argument& arg;

  void operator()(std::monostate /*empty list*/) const {}
  void operator()(int64_t value) const { arg.set_i(value); }
  void operator()(float value) const { arg.set_f(value); }
  void operator()(const std::string& value) const { arg.set_s(value); }
  void operator()(const Ints& list) const { arg.mutable_ints()->Add(list.begin(), list.end()); }
  void operator()(const Floats& list) const { arg.mutable_floats()->Add(list.begin(), list.end()); }
  void operator()(const Strings& list) const {
    arg.mutable_strings()->Add(list.begin(), list.end());
  }

  void operator()(const Tensor& tensor) const {
    Require(!kQuantizedTypes.contains(tensor.dtype()), "argument '", Escaped(arg.name()),
            "' is a quantized tensor, which a file can hold only in a list of tensors");
    *arg.mutable_t() = ToTensorProto(tensor);
  }
  void operator()(const std::vector<Tensor>& list) const {
    for (const Tensor& tensor : list) {
      if (kQuantizedTypes.contains(tensor.dtype())) {
        *arg.add_qtensors() = ToQTensorProto(tensor);
      } else {
        Require(arg.qtensors().empty(), "argument '", Escaped(arg.name()),
                "' must list its quantized tensors last, as a file does");
        *arg.add_tensors() = ToTensorProto(tensor);
      }
    }
  }

  void operator()(const ArgumentValue::NetPointer& net) const {
    *arg.mutable_n() = PlainProto(*net);
  }
  void operator()(const std::vector<ArgumentValue::NetPointer>& list) const {
    for (const auto& net : list) *arg.add_nets() = PlainProto(*net);
  }
};

// For what a net and an operator have in common.
template <class From, class Def>
void WriteCommonFields(const From& from, Def& def) {
  if (!from.name.empty()) def.set_name(from.name);
  for (const auto& [name, value] : from.arguments) {
    Argument& arg = *def.add_arg();
    if (name.starts_with(kFromPrefix)) {
      arg.set_name(name.substr(kFromPrefix.size()));
      arg.set_from(value.template as<std::string>());
      continue;
    }
    arg.set_name(name);
    std::visit(ValueWriter{arg}, value.variant());
  }
  if (from.device) {
    DeviceOption& option = *def.mutable_device_option();
    option.set_device_type(from.device->is_cpu() ? DeviceOption::PROTO_CPU
                                                 : DeviceOption::PROTO_CUDA);
    if (!from.device->is_cpu()) option.set_device_id(from.device->index);
  }
  if (from.random_seed) def.mutable_device_option()->set_random_seed(*from.random_seed);
}

void WriteOperator(const Operator& op, OperatorDef& def) {
  WriteCommonFields(op, def);
  def.set_type(op.type);
  for (const std::string& input : InputsAsWritten(op)) def.add_input(input);
  def.mutable_output()->Add(op.outputs.begin(), op.outputs.end());
  if (!op.engine.empty()) def.set_engine(op.engine);
  if (op.is_gradient) def.set_is_gradient_op(true);
}

}  // namespace

NetDef PlainProto(const Net& net) {
  NetDef def;
  WriteCommonFields(net, def);
  def.mutable_external_input()->Add(net.external_inputs.begin(), net.external_inputs.end());
  def.mutable_external_output()->Add(net.external_outputs.begin(), net.external_outputs.end());
  for (const Operator& op : net.operators) WriteOperator(op, *def.add_op());
  return def;
}

}  // namespace doppio::io
