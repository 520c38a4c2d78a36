// Caffe2's Int8 forms of other operators, whose inputs, outputs and arguments they share.

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/operators/common/inputs.h"
#include "doppio/operators/common/original.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

using Count = SchemaInfo::Count;

class Int8Form {
 public:
  // `defaults` replace those of the operator `type`, which must be registered already.
  Int8Form(const Registry& registry, const std::string& type, Arguments defaults = {})
      : plain_(registry, type, std::move(defaults)) {}

  // For an operator that only moves elements.
  Schema Moving() const {
    return WithOptionalQuantization(Declare())
        .Doc(plain_.info().type + ", on the stored integers.")
        .Composite([*this](Composer& op) {
          Parts outputs = Apply(op, InputParts(op));
          outputs[0] = Requantized(op, outputs[0]);
          return outputs;
        });
  }

  Schema Computing() const {
    return WithOutputQuantization(Declare())
        .Doc("Dequantize, " + plain_.info().type + ", then Quantize.")
        .Composite([*this](Composer& op) {
          Parts inputs = InputParts(op);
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
          Parts inputs = InputParts(op);
          for (Part& input : inputs) input = Requantized(op, input);
          Arguments arguments = plain_.Forwarded(op);
          if (!op.has_arg("order")) arguments.emplace("axis", 0);
          return op.Add("Concat", inputs, std::move(arguments), op.num_outputs());
        });
  }

 private:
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
    return plain_.WithArgs(schema);
  }

  Parts Apply(Composer& op, const Parts& inputs) const {
    return op.Add(plain_.info().type, inputs, plain_.Forwarded(op), op.num_outputs());
  }

  Original plain_;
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
