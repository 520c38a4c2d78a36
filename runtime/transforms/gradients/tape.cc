#include "doppio/runtime/transforms/gradients/tape.h"

#include <ranges>
#include <utility>

#include "doppio/core/expr/derivative.h"
#include "doppio/core/expr/node.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/define.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/transforms/gradients/part_backward.h"

namespace doppio {

Tape::Tape(Composer& op, const Operator& forward, std::set<int> wanted)
    : op_(op),
      forward_(forward),
      schema_(GetSchema(forward)),
      wanted_(std::move(wanted)),
      inputs_(forward.inputs.size()) {}

Parts Tape::Record() {
  CheckAgainstSchema(forward_, schema_);
  std::vector<TensorSpec> specs;
  specs.reserve(inputs_.size());
  for (int i = 0; i < num_inputs(); ++i) specs.push_back(input(i));
  CheckInputDTypes(schema_, specs);
  if (schema_.composite) return OneAnOutput(schema_.composite(*this), *this);
  if (schema_.views) {
    const Part x = input_part(0);
    Parts outputs;
    for (const TensorView& view : OneAnOutput(schema_.views(*this, x.strides), *this)) {
      outputs.push_back(View(x, view.spec, view.strides, view.offset));
    }
    return outputs;
  }
  Require(schema_.expression && !schema_.random, forward_.type,
          " is not made of views, expressions and other operators, so it cannot be differentiated");
  return ComputeAll(InputParts(*this), [&](const Exprs& in) {
    return OneAnOutput(schema_.expression(*this, in), *this);
  });
}

void Tape::Seed(const Part& output, const Part& gradient) {
  Require(
      gradient.shape() == output.shape() || (gradient.spec.size() == 1 && output.spec.size() == 1),
      "the gradient has the shape ", gradient.shape(), ", and the output of ", forward_.type,
      " has ", output.shape());
  Accumulate(output, op_.Reshape(gradient, output.shape()));
}

void Tape::Rewind() {
  for (const std::function<void()>& step : std::views::reverse(steps_)) step();
}

Part Tape::InputGradient(int index) {
  const Part part = input_part(index);
  const DType dtype = kFloatTypes.contains(part.dtype()) ? part.dtype() : DType::kFloat32;
  const std::optional<Part> gradient = GradientOf(part);
  return gradient ? *gradient : ZerosView(op_, dtype, part.shape());
}

const ArgumentValue& Tape::argument(std::string_view name) const {
  return ArgumentOf(schema_, forward_, name);
}

Part Tape::input_part(int index) {
  std::optional<Part>& part = inputs_[Checked(index)];
  if (!part) part = Track(op_.input_part(index), wanted_.contains(index));
  return *part;
}

Parts Tape::Add(const std::string& type, const Parts& inputs, Arguments arguments,
                int num_outputs) {
  const std::set<int> wanted = ActiveOf(inputs);
  Parts outputs = Track(op_.Add(type, Reals(inputs), arguments, num_outputs), !wanted.empty());
  steps_.emplace_back([=, this] {
    std::map<int, Part> gradients;
    for (int i = 0; i < num_outputs; ++i) {
      if (const auto gradient = GradientOf(outputs[i])) gradients.emplace(i, *gradient);
    }
    if (gradients.empty()) return;
    const Operator inner = {type, Strings(inputs.size()), Strings(num_outputs), arguments};
    for (const auto& [index, gradient] :
         ComposeGradients(op_, inner, Reals(inputs), Reals(outputs), gradients, wanted)) {
      Accumulate(inputs[index], gradient);
    }
  });
  return outputs;
}

Parts Tape::ComputeAll(const Parts& inputs, const std::function<Exprs(const Exprs&)>& function) {
  const std::set<int> wanted = ActiveOf(inputs);
  // An expression knows its inputs by number, so these stay valid with more inputs after them.
  Exprs expressions;
  Parts outputs = Track(
      op_.ComputeAll(Reals(inputs), [&](const Exprs& in) { return expressions = function(in); }),
      !wanted.empty());
  steps_.emplace_back([=, this] {
    Parts operands = Reals(inputs);
    Exprs given;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Part> gradient = GradientOf(outputs[i]);
      if (!gradient) continue;
      operands.push_back(*gradient);
      given.push_back(expressions[i]);
    }
    if (given.empty()) return;
    Exprs seeds;
    for (auto i = static_cast<int>(inputs.size()); i < std::ssize(operands); ++i)
      seeds.push_back(InputExpr(i, operands[i].spec));
    const auto scatter = [&](const Expr& values, const Expr& places, int64_t size) {
      Parts terms = op_.ComputeAll(operands, [&](const Exprs&) { return Exprs{places, values}; });
      for (Part& term : terms) term = op_.Reshape(term, {term.spec.size()});
      operands.push_back(op_.Add("SparseToDense", terms, {{"output_first_dim", size}}));
      return InputExpr(static_cast<int>(operands.size()) - 1, operands.back().spec);
    };
    std::vector<int> reached;
    Exprs results;
    for (const auto& [index, gradient] : InputGradients(given, seeds, wanted, scatter)) {
      reached.push_back(index);
      results.push_back(Cast(gradient, inputs[index].dtype()));
    }
    const Parts gradients = op_.ComputeAll(operands, [&](const Exprs&) { return results; });
    for (size_t i = 0; i < reached.size(); ++i) Accumulate(inputs[reached[i]], gradients[i]);
  });
  return outputs;
}

Part Tape::Contiguous(const Part& part) {
  return IsActive(part) ? part : Track(op_.Contiguous(Real(part)), false);
}

Part Tape::Concat(const Parts& parts, int axis) {
  Part whole = Track(op_.Concat(Reals(parts), axis), !ActiveOf(parts).empty());
  steps_.emplace_back([=, this, axis = CanonicalAxis(axis, whole.rank())] {
    const std::optional<Part> gradient = GradientOf(whole);
    if (!gradient) return;
    int64_t begin = 0;
    for (const Part& part : parts) {
      Accumulate(part, op_.Slice(*gradient, axis, begin, part.shape()[axis]));
      begin += part.shape()[axis];
    }
  });
  return whole;
}

int Tape::Checked(int index) const {
  Require(index >= 0 && index < num_inputs(), "there is no input ", index);
  return index;
}

Part Tape::Track(const Part& real, bool depends_on_wanted) {
  const bool is_active = depends_on_wanted && kFloatTypes.contains(real.dtype());
  variables_.push_back({real, is_active});
  return {static_cast<int>(variables_.size()) - 1, real.spec,
          is_active ? ContiguousStrides(real.shape()) : real.strides};
}

Parts Tape::Track(const Parts& reals, bool depends_on_wanted) {
  Parts parts;
  for (const Part& real : reals) parts.push_back(Track(real, depends_on_wanted));
  return parts;
}

Parts Tape::Reals(const Parts& parts) const {
  Parts reals;
  for (const Part& part : parts) reals.push_back(Real(part));
  return reals;
}

std::set<int> Tape::ActiveOf(const Parts& parts) const {
  std::set<int> active;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (IsActive(parts[i])) active.insert(i);
  }
  return active;
}

void Tape::Accumulate(const Part& part, const Part& gradient) {
  if (IsActive(part)) variables_[part.id].terms.push_back(CastPart(op_, gradient, part.dtype()));
}

std::optional<Part> Tape::GradientOf(const Part& part) {
  Parts& terms = variables_.at(part.id).terms;
  if (terms.empty()) return std::nullopt;
  if (terms.size() > 1) terms = {op_.Add("Sum", terms)};
  return terms[0];
}

Part Tape::Linear(const Part& source, const Part& real, std::function<Part(const Part&)> back) {
  Part result = Track(real, true);
  steps_.emplace_back([=, this, back = std::move(back)] {
    if (const auto gradient = GradientOf(result)) Accumulate(source, back(*gradient));
  });
  return result;
}

}  // namespace doppio
