#include "doppio/operators/gradients/gradient_schema.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/schema/differentiate.h"

namespace doppio {
namespace {

std::string Bare(const std::string& name) { return name.substr(0, name.find('?')); }

}  // namespace

Parts DifferentiateParts(Composer& op, const Original& forward, Parts inputs,
                         const Part& gradient) {
  Ints wanted(op.num_outputs());
  std::iota(wanted.begin(), wanted.end(), 0);
  const Operator def = {forward.info().type, Strings(inputs.size()), {""}, forward.Forwarded(op)};
  inputs.push_back(gradient);
  return op.Add(kGradientOperator, inputs, GradientArguments(def, {0}, wanted), op.num_outputs());
}

Schema GradientSchema(const Original& forward, const Strings& inputs, const Strings& outputs) {
  const SchemaInfo& info = forward.info();
  Schema schema(info.type + "Gradient");
  for (const std::string& name : inputs) {
    const auto port = std::ranges::find(info.inputs, Bare(name), &SchemaInfo::Port::name);
    const bool is_index = port != info.inputs.end() && !port->dtypes.contains(DType::kFloat32);
    const DTypeSet dtypes = is_index ? port->dtypes : kFloatTypes;
    name.ends_with('?') ? schema.OptionalInput(Bare(name), dtypes) : schema.Input(name, dtypes);
  }
  for (const std::string& name : outputs) {
    name.ends_with('?') ? schema.OptionalOutput(Bare(name)) : schema.Output(name);
  }
  return forward.WithArgs(schema.Doc("The gradient of " + info.type + ".").Gradient(Differentiate));
}

Schema DerivedGradient(const Original& forward, const Strings& inputs, const Strings& outputs) {
  const auto place_of = [&](const std::string& name) {
    return static_cast<int>(std::ranges::find(inputs, name, Bare) - inputs.begin());
  };
  std::vector<int> places;
  for (const SchemaInfo::Port& port : forward.info().inputs) places.push_back(place_of(port.name));
  const int gradient = place_of("d" + forward.info().outputs[0].name);
  return GradientSchema(forward, inputs, outputs).Composite([=](Composer& op) {
    Parts parts;
    for (const int place : places) {
      if (place < op.num_inputs()) parts.push_back(op.input_part(place));
    }
    return DifferentiateParts(op, forward, parts, op.input_part(gradient));
  });
}

}  // namespace doppio
