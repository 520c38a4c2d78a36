#include "doppio/runtime/transforms/gradients/gradient_operator.h"

#include <algorithm>

#include "doppio/core/schema/differentiate.h"
#include "doppio/runtime/transforms/gradients/tape.h"

namespace doppio {
namespace {

const Ints& Positions(const OpContext& op, const char* name, size_t count) {
  const Ints& positions = op.arg<Ints>(name);
  const auto is_valid = [&](int64_t at) { return at >= 0 && std::cmp_less(at, count); };
  Require(std::ranges::all_of(positions, is_valid), "`", name, "` is ", positions,
          ", and each must be below ", count);
  return positions;
}

Parts GradientsOf(const Operator& forward, Composer& op) {
  const Ints& given = Positions(op, "given", forward.outputs.size());
  const Ints& wanted = Positions(op, "wanted", forward.inputs.size());
  Require(std::cmp_equal(op.num_inputs(), forward.inputs.size() + given.size()), "it takes the ",
          forward.inputs.size(), " inputs of ", forward.type, ", and one for each of `given`");

  Tape tape(op, forward, {wanted.begin(), wanted.end()});
  const Parts outputs = tape.Record();
  for (int i = 0; i < std::ssize(given); ++i) {
    tape.Seed(outputs[given[i]], op.input_part(tape.num_inputs() + i));
  }
  tape.Rewind();
  Parts gradients;
  for (const int64_t index : wanted)
    gradients.push_back(tape.InputGradient(static_cast<int>(index)));
  return gradients;
}

Parts ComposeGradient(Composer& op) {
  const Net& of = *op.arg<ArgumentValue::NetPointer>("of");
  Require(of.operators.size() == 1, "`of` must hold one operator, and holds ", of.operators.size());
  try {
    return GradientsOf(of.operators[0], op);
  } catch (const Error& error) {
    Fail("of ", of.operators[0].type, ": ", error.what());
  }
}

}  // namespace

void RegisterGradientOperator(Registry& registry) {
  registry.Add(
      Schema(kGradientOperator)
          .Doc("The gradients of another operator's inputs, found by differentiating the views, "
               "expressions and operators that it is made of. Each broadcast is undone as by "
               "SumReduceLike.")
          .InputList("inputs", kAllTypes, "The other's inputs, then the gradients of its outputs.")
          .OutputList("gradients", "Zeros where no output depends on the input.")
          .RequiredArg("of", {ArgumentKind::kNet}, "Holds the other operator.")
          .RequiredArg("given", {ArgumentKind::kInts}, "The outputs that have a gradient.")
          .RequiredArg("wanted", {ArgumentKind::kInts}, "The inputs that get one.")
          .Composite(ComposeGradient)
          .Gradient(Differentiate));
}

}  // namespace doppio
