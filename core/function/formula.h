// Assignments in NumPy's notation, which become an Expr for any dtypes and shapes.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "doppio/core/expr.h"
#include "doppio/core/op_context.h"

namespace doppio {

struct FormulaLine {
  std::string text{};
  std::string place{};  // In its file, for messages.
};

class Formula {
 public:
  struct Names {
    Strings inputs{};
    Strings arguments{};
    Strings outputs{};
  };

  // It reads only steps that stand before it.
  struct Step {
    enum class Kind : uint8_t { kInput, kArgument, kNumber, kWord, kCall };

    Kind kind = Kind::kCall;
    std::string name{};
    std::variant<int64_t, double> number{};  // Or the index of an input.
    std::vector<int> operands{};
    int line = 0;
    size_t offset = 0;
  };

  // The errors of both name the line and the column.
  Formula(std::vector<FormulaLine> lines, const Names& names);
  Exprs Evaluate(const OpContext& op, const Exprs& inputs) const;

 private:
  friend class FormulaParser;

  [[noreturn]] void FailAt(int line, size_t offset, std::string_view cause) const;

  std::vector<FormulaLine> lines_;
  std::vector<Step> steps_;
  std::vector<int> results_;
};

}  // namespace doppio
