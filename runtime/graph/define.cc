#include "doppio/runtime/graph/define.h"

#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/expr/node.h"
#include "doppio/core/loop/layout.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/graph/rank_marks.h"

namespace doppio {
namespace {

// Nothing for rank 0, which draws what a process alone would.
std::string RankSuffix(const Net& net, int op) {
  if (!net.arguments.contains(kDataParallel) ||
      net.operators[op].arguments.contains(kSameOnEveryRank) || World::Join().rank() == 0) {
    return "";
  }
  return StrCat(" on rank ", World::Join().rank());
}

// As in Caffe2, operators with the same seed of their own draw the same numbers. Under a seed for
// the whole net, each draws others. FNV-1a, since std::hash may change between releases.
uint64_t Stream(const CheckedNet& net, const CheckedOperator& op) {
  const std::string identity =
      op.def->random_seed
          ? StrCat(*op.def->random_seed)
          : StrCat(net.net().random_seed ? *net.net().random_seed : net.options().seed, ' ',
                   op.index, ' ', Join(op.def->outputs, " "));
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : identity + RankSuffix(net.net(), op.index))
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

Expr RandomKey(uint64_t stream, const Expr& run_number) {
  Expr key = run_number * 0x2545f4914f6cdd1d + stream;
  for (const uint64_t multiplier : {0xff51afd7ed558ccd, 0xc4ceb9fe1a85ec53}) {
    key = (key ^ ShiftRight(key, 33)) * multiplier;
  }
  return key;
}

}  // namespace

Exprs OutputExpressions(const CheckedNet& net, const CheckedOperator& op,
                        const OpContext& context) {
  Exprs inputs;
  for (int i = 0; i < context.num_inputs(); ++i) inputs.push_back(InputExpr(i, context.input(i)));
  if (op.schema->random) {
    inputs.push_back(RandomKey(Stream(net, op), InputExpr(context.num_inputs(), {DType::kInt64})));
  }
  return OneAnOutput(op.schema->expression(context, inputs), context);
}

std::vector<TensorView> OutputViews(const CheckedOperator& op, const OpContext& context,
                                    const Strides& strides) {
  std::vector<TensorView> views = OneAnOutput(op.schema->views(context, strides), context);
  for (const TensorView& view : views) CheckView(context.input(0), strides, view);
  return views;
}

std::vector<TensorSpec> OutputSpecs(const CheckedNet& net, const CheckedOperator& op,
                                    const OpContext& context) {
  std::vector<TensorSpec> specs;
  if (op.schema->expression) {
    for (const Expr& output : OutputExpressions(net, op, context)) specs.push_back(output.spec());
  } else if (op.schema->views) {
    for (TensorView& view : OutputViews(op, context, ContiguousStrides(context.input(0).shape))) {
      specs.push_back(std::move(view.spec));
    }
  } else {
    specs = OneAnOutput(op.schema->shapes(context), context);
  }
  for (const TensorSpec& spec : specs) spec.Validate();
  return specs;
}

}  // namespace doppio
