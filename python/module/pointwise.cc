// A traced function as an operator. Its steps are plain data, which a net replays into an Expr for
// its own dtypes and shapes, without Python.

#include <map>

#include "doppio/core/schema.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/graph/bindings.h"
#include "module.h"

namespace doppio::python {
namespace {

using Number = std::variant<int64_t, double>;
using Constant = std::variant<int64_t, double, std::string>;
// A function, the earlier steps that are its operands, and a constant that some functions take.
using TracedCall = std::tuple<std::string, std::vector<size_t>, Constant>;
// An argument's name, its default if it has one, and whether it is an integer.
using Parameter = std::tuple<std::string, std::optional<Number>, bool>;

// By NumPy's and SciPy's names.
const std::map<std::string, Expr (*)(const Expr&)> kUnary = {
    {"absolute", Abs}, {"arccos", Acos}, {"arcsin", Asin}, {"arctan", Atan}, {"cbrt", Cbrt},
    {"ceil", Ceil}, {"cos", Cos}, {"cosh", Cosh}, {"erf", Erf}, {"exp", Exp}, {"expm1", Expm1},
    {"floor", Floor}, {"log", Log}, {"log1p", Log1p}, {"ndtr", NormalCdf},
    {
        "negative",
        operator- },
        {"rint", Round},
        {"sin", Sin},
        {"sinh", Sinh},
        {"sqrt", Sqrt},
        {"tan", Tan},
        {"tanh", Tanh},
    };

const std::map<std::string, Expr (*)(const Expr&, const Expr&)> kBinary = {
    {"add", operator+ },
     {"subtract", operator- },
      {"multiply", operator* },
       {"divide",
        [](const Expr& a, const Expr& b) {
          Require(kFloatTypes.contains(a.dtype()) || kFloatTypes.contains(b.dtype()),
                  "`/` is for floats, not for ", a.dtype(), "; convert with astype first");
          return a / b;
        }},
       {"power", Pow}, {"minimum", Min}, {"maximum", Max},
       {"equal", operator== },
        {"not_equal", operator!= },
         {"less", operator<},
          {"less_equal", operator<= },
           {"greater", operator> },
            {"greater_equal", operator>= },
             {"bitwise_and", operator& },
              {"bitwise_or", operator| },
               {
                   "bitwise_xor",
                   operator^ },
              };

Expr ArgumentOf(const OpContext& op, const std::string& name) {
  const ArgumentValue& value = op.argument(name);
  return value.kind() == ArgumentKind::kInt ? Expr(value.as<int64_t>()) : Expr(value.as<float>());
}

Expr Invert(const Expr& x) {
  return x.dtype() == DType::kBool ? !x : x ^ Cast(Expr(-1), x.dtype());
}

Expr Replay(const TracedCall& step, const OpContext& op, const Exprs& inputs,
            const Exprs& earlier) {
  const auto& [function, operands, constant] = step;
  const auto operand = [&](size_t i) { return earlier.at(std::get<1>(step).at(i)); };
  if (kUnary.contains(function)) return kUnary.at(function)(operand(0));
  if (kBinary.contains(function)) return kBinary.at(function)(operand(0), operand(1));
  if (function == "invert") return Invert(operand(0));
  if (function == "where") return Where(Cast(operand(0), DType::kBool), operand(1), operand(2));
  if (function == "cast") return Cast(operand(0), ParseDType(get<std::string>(constant)).value());
  if (function == "cast_like") return Cast(operand(0), operand(1).dtype());
  // Unlike a cast, this keeps a half's number in float32, and refuses a fraction for an integer.
  if (function == "number_like") return Cast(Expr(1), operand(1).dtype()) * operand(0);
  if (function == "input") return inputs.at(get<int64_t>(constant));
  if (function == "argument") return ArgumentOf(op, get<std::string>(constant));
  if (function == "integer") return get<int64_t>(constant);
  return get<double>(constant);
}

void Declare(Schema& schema, const Parameter& parameter) {
  const auto& [name, fallback, is_integer] = parameter;
  if (fallback) {
    schema.Arg(name, std::visit([](auto number) { return ArgumentValue(number); }, *fallback), "");
  } else {
    schema.RequiredArg(name, {is_integer ? ArgumentKind::kInt : ArgumentKind::kFloat}, "");
  }
}

void Define(const std::string& type, const std::string& doc, const Strings& input_names,
            const std::vector<Parameter>& parameters, const std::vector<TracedCall>& steps,
            const std::vector<size_t>& results) {
  Schema schema(type);
  schema.Doc(doc);
  for (const std::string& name : input_names) schema.Input(name, kPlainTypes);
  for (size_t i = 0; i < results.size(); ++i) {
    schema.Output(results.size() == 1 ? "Y" : StrCat("Y", i));
  }
  for (const Parameter& parameter : parameters) Declare(schema, parameter);
  DefineOperator(schema.Pointwise([steps, results](const OpContext& op, const Exprs& inputs) {
    Exprs values;
    for (const TracedCall& step : steps) values.push_back(Replay(step, op, inputs, values));
    Exprs outputs;
    for (const size_t result : results) outputs.push_back(values.at(result));
    return outputs;
  }));
}

}  // namespace

void BindPointwise(nb::module_& module) {
  module.def("define_pointwise", Define);
  module.def("traced_functions", [] {
    Strings names = {"invert"};
    for (const auto& [name, function] : kUnary) names.push_back(name);
    for (const auto& [name, function] : kBinary) names.push_back(name);
    return names;
  });
}

}  // namespace doppio::python
