#include "doppio/core/backward.h"

#include <memory>
#include <utility>

#include "doppio/core/schema/differentiate.h"
#include "doppio/core/schema/schema_info.h"

namespace doppio {

Arguments GradientArguments(const Operator& forward, Ints given, Ints wanted) {
  auto of = std::make_shared<Net>();
  of->Add(forward.type, forward.inputs, forward.outputs, forward.arguments).function =
      forward.function;
  return {{"of", ArgumentValue::NetPointer(of)},
          {"given", std::move(given)},
          {"wanted", std::move(wanted)}};
}

GradientFunction GradientRule(const SchemaInfo& schema) {
  if (schema.gradient) return schema.gradient;
  // A random expression would draw other numbers in the backward pass.
  return (schema.expression && !schema.random) || schema.views ? Differentiate : GradientFunction();
}

void Differentiate(Backward& backward) { DifferentiateAs(backward, backward.forward().type); }

void DifferentiateAs(Backward& backward, const std::string& type) {
  Strings inputs;
  Strings outputs;
  Ints given;
  Ints wanted;
  for (int i = 0; i < backward.num_inputs(); ++i) {
    inputs.push_back(backward.input(i));
    if (!backward.wants(i)) continue;
    wanted.push_back(i);
    outputs.push_back(backward.input_gradient(i));
  }
  for (int i = 0; i < backward.num_outputs(); ++i) {
    if (!backward.has_output_gradient(i)) continue;
    given.push_back(i);
    inputs.push_back(backward.output_gradient(i));
  }
  Operator forward = backward.forward();
  forward.type = type;
  backward.Add(kGradientOperator, inputs, outputs, GradientArguments(forward, given, wanted));
}

}  // namespace doppio
