// Operators whose outputs share their input's memory.

#include <algorithm>
#include <numeric>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/core/schema/views.h"
#include "doppio/operators/common/channels.h"

namespace doppio {
namespace {

Ints Permutation(const OpContext& op, int rank) {
  Ints reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Ints& given = op.arg<Ints>("axes");
  if (given.empty()) return reversed;
  Ints axes = given;
  for (int64_t& axis : axes) axis = CanonicalAxis(axis, rank);
  return axes;
}

std::vector<TensorView> TransposedView(const OpContext& op, const Strides& strides) {
  return {Transposed({op.input(0), strides}, Permutation(op, op.input(0).rank()))};
}

Ints SplitSizes(const OpContext& op, int64_t total) {
  const int parts = op.num_outputs();
  Ints sizes = op.arg<Ints>("split");
  if (op.num_inputs() == 2) {
    Require(sizes.empty(), "give the sizes as an input or as the argument `split`, not as both");
    sizes = op.input_values(1);
  } else if (sizes.empty() && op.arg<bool>("round_up")) {
    sizes.assign(parts, DivideUp(total, parts));
    sizes.back() = total - sizes[0] * (parts - 1);
  } else if (sizes.empty()) {
    Require(total % parts == 0, "a dimension of size ", total, " does not split evenly into ",
            parts, " outputs; give their sizes in `split`");
    sizes.assign(parts, total / parts);
  }
  int64_t left = total;
  for (const int64_t size : sizes) left = 0 <= size && size <= left ? left - size : -1;
  Require(std::ssize(sizes) == parts && left == 0, "the sizes are ", sizes, "; the ", parts,
          " outputs need one each, none negative, that add up to ", total);
  return sizes;
}

void DropAxis(TensorView& view, int axis) {
  Require(view.spec.shape[axis] == 1, "with `add_axis`, each output takes one slice along axis ",
          axis, ", not ", view.spec.shape[axis]);
  view.spec.shape.erase(view.spec.shape.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  int& quantized_axis = view.spec.quantization.axis;
  if (quantized_axis >= axis) quantized_axis = quantized_axis == axis ? -1 : quantized_axis - 1;
}

std::vector<TensorView> Split(const OpContext& op, const Strides& strides) {
  const TensorSpec& x = op.input(0);
  const int64_t channels = IsChannelsLast(op) ? 3 : 1;
  const int axis = CanonicalAxis(op.has_arg("axis") ? op.arg<int64_t>("axis") : channels, x.rank());
  std::vector<TensorView> parts;
  int64_t begin = 0;
  for (const int64_t size : SplitSizes(op, x.shape[axis])) {
    parts.push_back(Sliced({x, strides}, axis, begin, size));
    if (op.arg<bool>("add_axis")) DropAxis(parts.back(), axis);
    begin += size;
  }
  return parts;
}

void JoinGradients(Backward& b) {
  Strings parts;
  for (int i = 0; i < b.num_outputs(); ++i) parts.push_back(b.output_gradient(i));
  Arguments arguments = b.forward().arguments;
  arguments.erase("split");
  b.Add("Concat", parts, {b.input_gradient(0)}, arguments);
}

}  // namespace

DOPPIO_OPERATORS(views, registry) {
  registry.Add(Schema("Alias")
                   .Doc("X under another name. Writing to either name leaves the other as it was.")
                   .Input("X")
                   .Output("Y")
                   .Views([](const OpContext& op, const Strides& strides) {
                     return std::vector<TensorView>{{op.input(0), strides}};
                   }));
  registry.Add(Schema("Transpose")
                   .Doc("X with its dimensions in another order, as a view.")
                   .Input("X")
                   .Output("Y")
                   .Arg("axes", Ints{},
                        "Dimension i of Y is dimension axes[i] of X; if empty, they are reversed.")
                   .Views(TransposedView));
  registry.Add(
      Schema("Split")
          .Doc("Cuts X along one dimension into a view for each output.")
          .Input("X")
          .OptionalInput("split", kIntegerTypes, "The sizes, in place of the argument.")
          .OutputList("Y")
          .OptionalArg("axis", {ArgumentKind::kInt}, "The dimension to cut.")
          .Arg("order", "NCHW", "Without `axis`: dimension 1 is cut, or with NHWC dimension 3.")
          .Arg("split", Ints{}, "The size of each output; if empty, they are equal.")
          .Arg("round_up", false,
               "Equal sizes are rounded up, and the last output takes what is left.")
          .Arg("add_axis", false, "Each output is one slice, and lacks the dimension.")
          .Views(Split)
          .Gradient(JoinGradients));
}

}  // namespace doppio
