// What the parts of a formula stand for, and the functions that it may call.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "doppio/core/arguments.h"
#include "doppio/core/expr.h"

namespace doppio::formula {

struct Untyped;

struct Term {
  struct None {};
  struct Ellipsis {};
  struct Range {
    std::optional<int64_t> start;
    std::optional<int64_t> stop;
    std::optional<int64_t> step;
  };
  using List = std::vector<Term>;

  std::variant<None, Ellipsis, Range, int64_t, double, DType, Expr, std::shared_ptr<Untyped>, List>
      held;

  template <class T>
  const T* get() const {
    return std::get_if<T>(&held);
  }
};
using Terms = Term::List;

// An elementwise function, by what it does to dtypes.
struct Elementwise {
  enum class Kind : uint8_t { kArithmetic, kOfFloats, kComparison, kOfBits, kChoice };

  size_t arity;
  Kind kind;
  Expr (*apply)(const Exprs&);
  long double (*fold)(long double, long double) = nullptr;  // The same, of plain numbers.
};

// A function of shapes, axes or dtypes.
struct Structural {
  size_t least;
  size_t most;
  Term (*apply)(const Terms&);
};

// By name, without underscores. The parser's own have names that no formula can spell.
const std::map<std::string, Elementwise, std::less<>>& ElementwiseFunctions();
const std::map<std::string, Structural, std::less<>>& StructuralFunctions();

Term ApplyElementwise(const Elementwise& function, const Terms& operands);

// Each in the dtype that they share. Plain numbers take it from the tensors, as in NumPy.
Exprs InOneDType(const Terms& terms);
// A number that has met no tensor is int64 or float32.
Expr TensorOf(const Term& term);
Expr TensorOf(const Term& term, DType dtype);

}  // namespace doppio::formula
