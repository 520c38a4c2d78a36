// Caffe2's Int8 forms of other operators, whose inputs, outputs and arguments they share.

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/core/schema_info.h"
#include "doppio/operators/common.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

using Count = SchemaInfo::Count;

class Int8Form {
 public:
  // `defaults` replace those of the operator `type`, which must be registered already.
  Int8Form(const Registry& registry, const std::string& type, Arguments defaults = {})
      : plain_(Find(registry, type)), defaults_(std::move(defaults)) {}

  // For an operator that only moves elements.
  Schema Moving() const {
    return WithOptionalQuantization(Declare())
        .Doc(plain_.info().type + ", on the stored integers.")
        .Composite([*this](Composer& op) {
          Parts outputs = Apply(op, Inputs(op));
          outputs[0] = Requantized(op, outputs[0]);
          return outputs;
        });
  }

  Schema Computing() const {
    return WithOutputQuantization(Declare())
        .Doc("Dequantize, " + plain_.info().type + ", then Quantize.")
        .Composite([*this](Composer& op) {
          Parts inputs = Inputs(op);
          inputs[0] = op.Add("Dequantize", {inputs[0]});
          Parts outputs = Apply(op, inputs);
          outputs[0] = op.Add(
              "Int8Quantize", {outputs[0]},
              {{"Y_scale", op.argument("Y_scale")}, {"Y_zero_point", op.argument("Y_zero_point")}});
          return outputs;
        });
  }

  Schema Joining() const {
    return WithOptionalQuantization(Declare())
        .Doc(
            "Concat, once each input has Y's scale and zero point. Given neither `axis` nor "
            "`order`, it joins along dimension 0.")
        .Composite([*this](Composer& op) {
          Parts inputs = Inputs(op);
          for (Part& input : inputs) input = Requantized(op, input);
          Arguments arguments = Forwarded(op);
          if (!op.has_arg("order")) arguments.emplace("axis", 0);
          return op.Add("Concat", inputs, std::move(arguments), op.num_outputs());
        });
  }

 private:
  static Schema Find(const Registry& registry, const std::string& type) {
    for (const Schema& schema : registry.schemas()) {
      if (schema.info().type == type) return schema;
    }
    Fail(type, " must be registered before its Int8 form");
  }

  static Parts Inputs(Composer& op) {
    Parts inputs;
    for (int i = 0; i < op.num_inputs(); ++i) inputs.push_back(op.input_part(i));
    return inputs;
  }

  Schema Declare() const {
    const SchemaInfo& plain = plain_.info();
    Schema schema("Int8" + plain.type);
    for (const SchemaInfo::Port& port : plain.inputs) {
      const DTypeSet dtypes = &port == plain.inputs.data() ? DTypeSet{DType::kQUInt8} : port.dtypes;
      if (port.count == Count::kOne) schema.Input(port.name, dtypes, port.doc);
      if (port.count == Count::kOptional) schema.OptionalInput(port.name, dtypes, port.doc);
      if (port.count == Count::kList) schema.InputList(port.name, dtypes, port.doc);
    }
    for (const SchemaInfo::Port& port : plain.outputs) {
      if (port.count == Count::kOne) schema.Output(port.name, port.doc);
      if (port.count == Count::kOptional) schema.OptionalOutput(port.name, port.doc);
    }
    for (const SchemaInfo::Arg& arg : plain.args) {
      const std::string doc = "As in " + plain.type + ".";
      if (defaults_.contains(arg.name)) {
        schema.Arg(arg.name, defaults_.at(arg.name), doc);
      } else if (arg.default_value) {
        schema.Arg(arg.name, *arg.default_value, doc);
      } else if (arg.required) {
        schema.RequiredArg(arg.name, arg.kinds, doc);
      } else {
        schema.OptionalArg(arg.name, arg.kinds, doc);
      }
    }
    return schema.IgnoredArgs(plain.ignored_args);
  }

  Arguments Forwarded(const OpContext& op) const {
    Arguments arguments = defaults_;
    for (const SchemaInfo::Arg& arg : plain_.info().args) {
      if (op.has_arg(arg.name)) arguments[arg.name] = op.argument(arg.name);
    }
    return arguments;
  }

  Parts Apply(Composer& op, const Parts& inputs) const {
    return op.Add(plain_.info().type, inputs, Forwarded(op), op.num_outputs());
  }

  Schema plain_;
  Arguments defaults_;
};

}  // namespace

DOPPIO_OPERATORS(int8_forms, registry) {
  const Arguments channels_last = {{"order", std::string("NHWC")}};
  for (const char* type : {"ChannelShuffle", "Flatten", "Reshape", "Slice", "Transpose"})
    registry.Add(Int8Form(registry, type).Moving());
  registry.Add(Int8Form(registry, "ResizeNearest", channels_last).Moving());
  registry.Add(Int8Form(registry, "Concat").Joining());
  registry.Add(Int8Form(registry, "RoIAlign", channels_last).Computing());
  for (const char* type : {"LeakyRelu", "Sigmoid", "Softmax"})
    registry.Add(Int8Form(registry, type).Computing());
}

}  // namespace doppio
