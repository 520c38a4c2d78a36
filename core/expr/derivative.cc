#include "doppio/core/expr/derivative.h"

#include <numbers>
#include <optional>
#include <ranges>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

Expr ExprOf(const NodePtr& node) { return Wrap(node, node->dtype); }

DType GradientDType(DType dtype) { return kHalfTypes.contains(dtype) ? DType::kFloat32 : dtype; }

// Undoes a broadcast, as SumReduceLike does.
Expr SumTo(const Expr& gradient, const Shape& shape) {
  const int added = gradient.rank() - static_cast<int>(shape.size());
  std::vector<int64_t> axes;
  for (int d = 0; d < gradient.rank(); ++d) {
    if (d < added || shape[d - added] == 1) axes.push_back(d);
  }
  return Reshape(ReduceSum(gradient, axes), shape);
}

// For y = f(x), and the gradient g of y.
std::optional<Expr> ThroughUnary(Primitive f, const Expr& x, const Expr& y, const Expr& g) {
  using enum Primitive;
  using namespace std::numbers;
  switch (f) {
    case kCast:
    case kCastToOdd: return Cast(g, GradientDType(x.dtype()));
    case kNeg: return -g;
    case kAbs: return Where(x > 0, g, Where(x < 0, -g, 0));
    case kSqrt: return g / (y + y);
    case kCbrt: return g / (3 * y * y);
    case kExp: return g * y;
    case kExpm1: return g * Exp(x);
    case kLog: return g / x;
    case kLog1p: return g / (1 + x);
    case kSin: return g * Cos(x);
    case kCos: return -g * Sin(x);
    case kTan: return g * (1 + y * y);
    case kAsin: return g / Sqrt((1 - x) * (1 + x));
    case kAcos: return -g / Sqrt((1 - x) * (1 + x));
    case kAtan: return g / (1 + x * x);
    case kSinh: return g * Cosh(x);
    case kCosh: return g * Sinh(x);
    case kTanh: return g * (1 - y * y);
    case kErf: return g * (Exp(-x * x) * (2 * inv_sqrtpi));
    case kSigmoid: return g * (y * Sigmoid(-x));
    case kNormalCdf: return g * (Exp(x * x * -0.5) * (inv_sqrtpi / sqrt2));
    default: return std::nullopt;  // Rounding.
  }
}

// For y = f(a, b), toward a or b. At a tie, Min and Max choose b.
Expr ThroughBinary(Primitive f, bool to_a, const Expr& a, const Expr& b, const Expr& y,
                   const Expr& g) {
  using enum Primitive;
  const auto unless = [&](const Expr& chooses_b) {
    return to_a ? Where(chooses_b, 0, g) : Where(chooses_b, g, 0);
  };
  switch (f) {
    case kAdd: return g;
    case kSub: return to_a ? g : -g;
    case kMul: return g * (to_a ? b : a);
    case kDiv: return to_a ? g / b : -(g / b) * y;
    case kMin: return unless(b <= a);
    case kMax: return unless(a <= b);
    default:
      // The slope is 0 where the power is constant, not 0 times infinity.
      return to_a ? g * b * Pow(a, Where(b == 0, 1, b) - 1) : g * y * Log(Where(a == 0, 1, a));
  }
}

// The row-major place in its source of each element that a Take loads.
Expr PlacesTaken(const ExprNode& node, const ExprNode::Take& take) {
  Shape line = node.args[0]->shape;
  const Strides strides = ContiguousStrides(line);
  Expr places = BroadcastTo(Cast(0, DType::kInt64), node.shape);
  for (size_t d = 0; d < strides.size(); ++d) {
    line.assign(strides.size() - d, 1);
    line[0] = node.args[0]->shape[d];
    const size_t k = std::ranges::find(take.axes, static_cast<int>(d)) - take.axes.begin();
    places =
        places + (k < take.axes.size() ? ExprOf(node.args[k + 1]) : Position(line)) * strides[d];
  }
  return places;
}

// The part of the node's gradient that goes to one operand, before any broadcast is undone.
std::optional<Expr> GradientThrough(const NodePtr& node, size_t operand, const Expr& g,
                                    const ScatterSum& scatter) {
  const auto arg = [&](size_t i) { return ExprOf(node->args[i]); };
  if (std::holds_alternative<ExprNode::Reshape>(node->what) ||
      std::holds_alternative<ExprNode::Regroup>(node->what))
    return Reshape(g, arg(0).shape());
  if (const auto* transpose = std::get_if<ExprNode::Transpose>(&node->what)) {
    std::vector<int64_t> back(g.rank());
    for (int d = 0; d < g.rank(); ++d) back[transpose->axes[d]] = d;
    return Transpose(g, back);
  }
  if (const auto* take = std::get_if<ExprNode::Take>(&node->what))
    return Reshape(scatter(g, PlacesTaken(*node, *take), arg(0).spec().size()), arg(0).shape());
  if (std::holds_alternative<ExprNode::Broadcast>(node->what)) return g;
  if (const auto* reduce = std::get_if<ExprNode::Reduce>(&node->what)) {
    if (reduce->primitive == Primitive::kRowSum) return BroadcastTo(g, arg(0).shape());
    // Equal extremes share it, so that the parts add up to the whole.
    const Expr is_extreme = arg(0) == ExprOf(node);
    return Where(is_extreme, g / SumTo(Cast(is_extreme, g.dtype()), node->shape), 0);
  }
  const Primitive f = std::get<ExprNode::Apply>(node->what).primitive;
  if (node->args.size() == 1) return ThroughUnary(f, arg(0), ExprOf(node), g);
  if (node->args.size() == 2)
    return ThroughBinary(f, operand == 0, arg(0), arg(1), ExprOf(node), g);
  if (f != Primitive::kSelect) return std::nullopt;  // The scale of a quantized tensor.
  return operand == 1 ? Where(arg(0), g, 0) : Where(arg(0), 0, g);
}

class Differentiator {
 public:
  Differentiator(const std::set<int>& wanted, const ScatterSum& scatter)
      : wanted_(wanted), scatter_(scatter) {}

  void Seed(const NodePtr& output, const Expr& gradient) {
    Visit(output);
    Accumulate(output, Cast(gradient, GradientDType(output->dtype)));
  }

  std::map<int, Expr> Run() && {
    std::map<int, Expr> results;
    for (const NodePtr& node : std::views::reverse(order_)) {
      const std::optional<Expr> gradient = states_.at(node.get()).gradient;
      if (!gradient) continue;
      if (const auto* input = std::get_if<ExprNode::Input>(&node->what)) {
        results.emplace(input->index, *gradient);
      }
      for (size_t i = 0; i < node->args.size(); ++i) {
        const NodePtr& arg = node->args[i];
        if (!states_.at(arg.get()).is_active) continue;
        std::optional<Expr> part = GradientThrough(node, i, *gradient, scatter_);
        if (!part) continue;
        const bool may_be_discarded = states_.at(node.get()).may_be_discarded;
        // Where a branch is discarded its gradient is 0, whatever its slope is there.
        if (may_be_discarded && Scales(*node))
          part = Where((*gradient == 0) & (*part != Expr(*part)), 0, *part);
        states_.at(arg.get()).may_be_discarded |=
            may_be_discarded || Applies(*node, Primitive::kSelect);
        Accumulate(arg, SumTo(*part, arg->shape));
      }
    }
    return results;
  }

 private:
  struct State {
    bool is_active = false;         // It is a float that depends on a wanted input.
    bool may_be_discarded = false;  // By a Where after it.
    std::optional<Expr> gradient{};
  };

  static bool Applies(const ExprNode& node, Primitive primitive) {
    const auto* apply = std::get_if<ExprNode::Apply>(&node.what);
    return apply != nullptr && apply->primitive == primitive;
  }

  // Whether it multiplies a gradient by a slope that may not be finite.
  static bool Scales(const ExprNode& node) {
    const auto* apply = std::get_if<ExprNode::Apply>(&node.what);
    if (apply == nullptr || apply->primitive >= Primitive::kSqrt) return apply != nullptr;
    const auto is_constant = [](const NodePtr& arg) { return Applies(*arg, Primitive::kConstant); };
    return apply->primitive == Primitive::kDiv ||
           (apply->primitive == Primitive::kMul && std::ranges::none_of(node.args, is_constant));
  }

  // Puts each node after its operands. A loop, since expressions may be very deep.
  void Visit(const NodePtr& root) {
    for (std::vector<NodePtr> stack = {root}; !stack.empty();) {
      const NodePtr node = stack.back();
      const size_t size = stack.size();
      const auto* input = std::get_if<ExprNode::Input>(&node->what);
      bool is_active = input != nullptr && wanted_.contains(input->index);
      for (const NodePtr& arg : node->args) {
        if (const auto seen = states_.find(arg.get()); seen != states_.end()) {
          is_active |= seen->second.is_active;
        } else {
          stack.push_back(arg);
        }
      }
      if (stack.size() > size) continue;
      stack.pop_back();
      if (states_.emplace(node.get(), State{is_active && kFloatTypes.contains(node->dtype)})
              .second) {
        order_.push_back(node);
      }
    }
  }

  void Accumulate(const NodePtr& node, const Expr& part) {
    auto& [is_active, may_be_discarded, gradient] = states_.at(node.get());
    if (is_active) gradient = gradient ? *gradient + part : part;
  }

  const std::set<int>& wanted_;
  const ScatterSum& scatter_;
  std::unordered_map<const ExprNode*, State> states_;
  std::vector<NodePtr> order_;
};

}  // namespace

std::map<int, Expr> InputGradients(const Exprs& outputs, const Exprs& output_gradients,
                                   const std::set<int>& wanted, const ScatterSum& scatter) {
  Differentiator differentiator(wanted, scatter);
  for (size_t i = 0; i < outputs.size(); ++i) {
    differentiator.Seed(Typed(outputs[i]).node(), output_gradients[i]);
  }
  return std::move(differentiator).Run();
}

}  // namespace doppio
