#include <algorithm>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/function/formula.h"
#include "doppio/core/function/terms.h"

namespace doppio {
namespace formula {
namespace {

Term TermOf(const ArgumentValue& value) {
  switch (value.kind()) {
    case ArgumentKind::kInt: return {value.as<int64_t>()};
    case ArgumentKind::kFloat: return {double{value.as<float>()}};
    case ArgumentKind::kFloats:
      return {Constant(Tensor::From({std::ssize(value.as<Floats>())}, value.as<Floats>()))};
    case ArgumentKind::kTensor: return {Constant(value.as<Tensor>())};
    case ArgumentKind::kString: {
      const std::optional<DType> dtype = ParseDType(value.as<std::string>());
      if (!dtype) Fail(Quoted(value.as<std::string>()), " is not a dtype");
      return {*dtype};
    }
    default: break;
  }
  Terms items;
  for (const int64_t item : value.as<Ints>()) items.push_back({item});
  return {items};
}

Term TermOfWord(const std::string& word) {
  if (const std::optional<DType> dtype = ParseDType(word)) return {*dtype};
  return word == "..." ? Term{Term::Ellipsis{}} : Term{};
}

Term Called(const std::string& name, const Terms& operands) {
  const auto elementwise = ElementwiseFunctions().find(name);
  return elementwise != ElementwiseFunctions().end()
             ? ApplyElementwise(elementwise->second, operands)
             : StructuralFunctions().at(name).apply(operands);
}

Term TermOf(const Formula::Step& step, const Terms& earlier, const OpContext& op, const Exprs& in) {
  switch (step.kind) {
    case Formula::Step::Kind::kInput: return {in[std::get<int64_t>(step.number)]};
    case Formula::Step::Kind::kArgument: return TermOf(op.argument(step.name));
    case Formula::Step::Kind::kWord: return TermOfWord(step.name);
    case Formula::Step::Kind::kNumber:
      return std::visit([](auto number) { return Term{number}; }, step.number);
    case Formula::Step::Kind::kCall: break;
  }
  Terms operands;
  for (const int operand : step.operands) operands.push_back(earlier[operand]);
  return Called(step.name, operands);
}

}  // namespace
}  // namespace formula

Exprs Formula::Evaluate(const OpContext& op, const Exprs& inputs) const {
  formula::Terms terms;
  Exprs outputs;
  size_t at = 0;
  try {
    for (; at < steps_.size(); ++at)
      terms.push_back(formula::TermOf(steps_[at], terms, op, inputs));
    for (const int result : results_) outputs.push_back(formula::TensorOf(terms[at = result]));
  } catch (const Error& error) {
    FailAt(steps_[at].line, steps_[at].offset, error.what());
  }
  return outputs;
}

void Formula::FailAt(int line, size_t offset, std::string_view cause) const {
  constexpr size_t kShownBefore = 60;
  constexpr size_t kShown = 90;
  const std::string_view text = lines_[line].text;
  const std::string_view before = text.substr(0, offset);
  const size_t start = before.rfind('\n') + 1;
  const size_t first = std::max(start, offset - std::min(offset, kShownBefore));
  std::string shown(text.substr(first, std::min(text.find('\n', offset) - first, kShown)));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, ' ');
  const auto row = std::ranges::count(before, '\n') + 1;
  Fail(lines_[line].place, ": the formula's ", row > 1 ? StrCat("line ", row, ", ") : "", "column ",
       offset - start + 1, ": ", cause, "\n  ", shown, "\n  ", std::string(offset - first, ' '),
       '^');
}

}  // namespace doppio
