// Operators that a file defines. A formula is an expression; a body of operators is written out at
// each call.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/function/formula.h"
#include "doppio/core/net.h"
#include "doppio/core/schema.h"

namespace doppio {

using FunctionPointer = std::shared_ptr<const NetFunction>;

// In a body, the argument "from:axis" holds the name of the function's argument that gives `axis`.
inline constexpr std::string_view kFromPrefix = "from:";
// The most operators and weights that the calls of one file may stand for, and their nesting.
inline constexpr int64_t kLargestExpansion = 500'000;
inline constexpr int kDeepestCall = 32;

struct NetFunction {
  std::string name{};
  std::string doc{};
  Strings inputs{};
  Strings own_weights{};
  Strings outputs{};
  Arguments defaults{};  // An empty list marks a required argument.
  std::vector<Operator> operators{};
  std::vector<FormulaLine> formula{};
  std::string file{};
  int line = 0;

  // Finish sets the rest.
  Strings weights{};  // Its own, and those of its calls.
  int64_t size = 1;   // Its weights and operators, once written out.
  int depth = 1;
  Schema schema{""};

  std::string PlaceOf(int body_line) const;
};

// Checks the function, whose own calls must be bound.
FunctionPointer Finish(NetFunction function);

// Makes `call` one of `function`. Unless it lists the weights after its inputs, it gains them,
// under its name.
void Bind(Operator& call, FunctionPointer function);
// Undoes the second part.
Strings InputsAsWritten(const Operator& op);

// The operators that a bound call stands for. It must fit its schema.
std::vector<Operator> BodyOf(const Operator& call);

// For the operator, and for those of the nets that it holds. The second form copies those nets.
void VisitOperators(const Operator& op, const std::function<void(const Operator&)>& visit);
void EditOperators(Operator& op, const std::function<void(Operator&)>& edit);

// The functions that every net of the process may call. A later one replaces one of its name.
void PublishFunction(const FunctionPointer& function);
FunctionPointer FindPublishedFunction(std::string_view name);

}  // namespace doppio
