#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "doppio/core/expr.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio {

using NodePtr = std::shared_ptr<const ExprNode>;

// What an Expr stands for. Its dtype is one that the engines know: the integers of a quantized
// Expr, and float32 for a half that has been computed and not yet rounded.
struct ExprNode {
  struct Input {
    int index;
  };
  // A C++ number, which has no dtype until it meets an operand.
  struct Literal {
    std::variant<int64_t, double> value;
  };
  struct Apply {
    Primitive primitive;
    uint64_t immediate = 0;
  };
  struct Coordinates {
    Primitive primitive;  // kIndex or kMask.
    Affine affine;
  };
  struct Reshape {};  // It only adds and removes sizes of 1.
  struct Regroup {};  // Any other change of shape.
  struct Transpose {
    std::vector<int64_t> axes;
  };
  // Of its first argument. The others are checked indices, which broadcast to its shape.
  struct Take {
    std::vector<int> axes;
  };
  struct Broadcast {};
  struct Reduce {
    Primitive primitive;
  };
  using What = std::variant<Input, Tensor, Literal, Apply, Coordinates, Reshape, Regroup, Transpose,
                            Take, Broadcast, Reduce>;

  What what;
  DType dtype;
  Shape shape{};
  std::vector<NodePtr> args{};  // Those of an Apply broadcast to its shape.
  int depth = 0;                // Of the longest path through `args`; MakeNode sets it.
};

NodePtr MakeNode(ExprNode node);

// Why a loop may fail.
inline constexpr const char* kDivisionByZero = "integer division by zero";
inline constexpr const char* kIndexOutOfRange = "an index is out of range";

// Input number `index` of an operator.
Expr InputExpr(int index, const TensorSpec& spec);

NodePtr Apply(Primitive primitive, DType dtype, std::vector<NodePtr> args, uint64_t immediate = 0);
// Between any two dtypes that are not quantized, by way of the casts that the engines have.
NodePtr Convert(const NodePtr& node, DType dtype);

// TakeAlong, for int64 indices that are known to be in range. They are not checked.
Expr TakeAtValidPlaces(const Expr& x, const std::vector<int64_t>& axes, const Exprs& indices);

bool IsLiteral(const Expr& x);
// Gives a literal that met no operand the dtype int64 or float32.
Expr Typed(const Expr& x);
// Gives both one dtype, or fails.
std::pair<Expr, Expr> Unify(const Expr& a, const Expr& b);
// The node in the dtype in which it is computed, and in the one in which it is stored.
NodePtr Widened(const Expr& x);
NodePtr Stored(const Expr& x);
// Fails unless `function` is defined for the dtype of x.
void RequireDType(const Expr& x, DTypeSet dtypes, const char* function);

// The Expr of a node that is not quantized.
inline Expr Wrap(NodePtr node, DType dtype) {
  TensorSpec spec = {dtype, node->shape};
  return {std::move(node), std::move(spec)};
}

}  // namespace doppio
