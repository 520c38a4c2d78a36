#include "doppio/core/expr/node.h"

#include <algorithm>

namespace doppio {
namespace {

// Releases its arguments in a loop: a long chain of destructors would overflow the stack.
class OwnedNode final : public ExprNode {
 public:
  explicit OwnedNode(ExprNode node) : ExprNode(std::move(node)) {}
  OwnedNode(const OwnedNode&) = delete;
  OwnedNode& operator=(const OwnedNode&) = delete;

  ~OwnedNode() {
    while (!args.empty()) {
      const NodePtr arg = std::move(args.back());
      args.pop_back();
      if (arg.use_count() == 1) args.insert(args.end(), arg->args.begin(), arg->args.end());
    }
  }
};

}  // namespace

NodePtr MakeNode(ExprNode node) {
  NumElements(node.shape);
  for (const NodePtr& arg : node.args) node.depth = std::max(node.depth, arg->depth + 1);
  return std::make_shared<OwnedNode>(std::move(node));
}

}  // namespace doppio
