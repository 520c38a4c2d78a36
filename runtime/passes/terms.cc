#include "doppio/runtime/passes/terms.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

#include "doppio/core/schema/views.h"

namespace doppio {
namespace {

// The axes of a size above 1, from the longest step to the shortest.
std::vector<size_t> AxesInMemoryOrder(const Walk& walk, bool with_still_axes) {
  std::vector<size_t> axes;
  for (size_t d = 0; d < walk.shape.size(); ++d) {
    if (walk.shape[d] > 1 && (with_still_axes || walk.steps[d] != 0)) axes.push_back(d);
  }
  std::ranges::stable_sort(axes, std::greater(), [&](size_t d) { return walk.steps[d]; });
  return axes;
}

Ints Pick(const Ints& values, const std::vector<size_t>& axes) {
  Ints picked;
  for (const size_t d : axes) picked.push_back(values[d]);
  return picked;
}

}  // namespace

bool Walk::Covers(const Value& root) const {
  const std::vector<size_t> axes = AxesInMemoryOrder(*this, false);
  const Shape sizes = Pick(shape, axes);
  return NumElements(shape) > 0 && NumElements(sizes) == root.spec.size() &&
         IsContiguous(sizes, Pick(steps, axes));
}

std::optional<Strides> Translate(const Strides& steps, const Walk& from, const Walk& to) {
  const std::vector<size_t> old_axes = AxesInMemoryOrder(from, true);
  const bool stands_still = !old_axes.empty() && from.steps[old_axes.back()] == 0;
  const std::vector<size_t> new_axes = AxesInMemoryOrder(to, stands_still);
  const TensorView view = {{DType::kFloat32, Pick(from.shape, old_axes)}, Pick(steps, old_axes)};
  const Shape sizes = Pick(to.shape, new_axes);
  if (NumElements(sizes) != view.spec.size()) return {};
  const std::optional<TensorView> reshaped = Reshaped(view, sizes);
  if (!reshaped) return {};
  Strides translated(to.shape.size());
  for (size_t i = 0; i < new_axes.size(); ++i) translated[new_axes[i]] = reshaped->strides[i];
  return translated;
}

Term::Term(const Uses& uses, const Shape& frame, const Value& view, Casts casts)
    : uses_(&uses),
      frame_(&frame),
      casts_(casts),
      stored_{{view.spec.dtype, frame}, view.device, view.strides, view.root, view.offset} {
  for (size_t d = 0; d < frame.size(); ++d) {
    if (frame[d] == 1) stored_.strides[d] = 0;
  }
  Enter(false);
}

void Term::Enter(bool reduces) {
  node_ = nullptr;
  const Value& root = graph().values[stored_.root];
  const int producer = uses_->producer(stored_.root);
  if (producer < 0 || root.spec.dtype != stored_.spec.dtype) return;
  const Node& node = graph().nodes[producer];
  if (!node.is<Loop>() || node.left_alone || node.outputs.size() != 1 ||
      node.reduces() != reduces || !Walk{*frame_, stored_.strides}.Covers(root)) {
    return;
  }
  node_ = &node;
  instruction_ = PastCasts(node.loop().program.results[0]);
  in_domain_ = StepsInDomain(root.strides, node.loop().outputs[0], node.loop().domain.size());
  in_frame_ = stored_.strides;
}

int32_t Term::PastCasts(int32_t index) const {
  const std::span<const Instruction> code = node_->code();
  const auto is_float = [&](int32_t i) { return kFloatTypes.contains(code[i].dtype); };
  while (casts_ == Casts::kHidden && code[index].primitive == Primitive::kCast && is_float(index) &&
         is_float(code[index].args[0]))
    index = code[index].args[0];
  return index;
}

Term Term::OfInstruction(int32_t index) const {
  index = PastCasts(index);
  const Loop& loop = node_->loop();
  const Instruction& code = loop.program.code[index];
  if (code.primitive != Primitive::kLoad) {
    Term term = *this;
    term.stored_ = {};
    term.instruction_ = index;
    return term;
  }
  Value view = graph().values[node_->inputs[code.immediate]];
  const std::optional<Strides> strides =
      Translate(StepsInDomain(view.strides, loop.inputs[code.immediate], loop.domain.size()),
                {loop.domain, in_domain_}, {*frame_, in_frame_});
  if (!strides || view.spec.dtype != code.dtype) return {};
  view.strides = *strides;
  return {*uses_, *frame_, view, casts_};
}

bool Term::Is(Primitive primitive) const {
  return node_ != nullptr && instruction().primitive == primitive;
}

Term Term::operator[](int index) const {
  if (node_ == nullptr) return {};
  const int32_t operand = Is(Primitive::kLoad) ? instruction_ : instruction().args.at(index);
  return operand < 0 ? Term() : OfInstruction(operand);
}

std::vector<std::pair<Term, Term>> Term::EitherWay(Primitive primitive) const {
  if (!Is(primitive)) return {};
  const Term a = (*this)[0];
  const Term b = (*this)[1];
  return {{a, b}, {b, a}};
}

std::optional<Affine> Term::Coordinates() const {
  if (node_ != nullptr && instruction().reads_affine()) {
    const Loop& loop = node_->loop();
    const auto& [base, steps] = loop.affines[instruction().immediate];
    std::optional<Strides> along =
        Translate(steps, {loop.domain, in_domain_}, {*frame_, in_frame_});
    return along ? std::optional(Affine{base, *std::move(along)}) : std::nullopt;
  }
  if (!is_stored() || !kIntegerTypes.contains(stored_.spec.dtype)) return {};
  const Tensor& known = graph().values[stored_.root].known;
  if (!known.defined()) return {};
  TensorSpec spec = stored_.spec;
  for (int d = 0; d < spec.rank(); ++d) spec.shape[d] = stored_.strides[d] == 0 ? 1 : spec.shape[d];
  const Ints numbers =
      known.View(spec, stored_.strides, stored_.offset).Cast(DType::kInt64).ToVector<int64_t>();
  if (std::ranges::any_of(numbers, [](int64_t n) { return n < INT32_MIN || n > INT32_MAX; }))
    return {};
  const Strides places = ContiguousStrides(spec.shape);
  Affine affine = {numbers[0], Strides(spec.rank())};
  for (int d = 0; d < spec.rank(); ++d) {
    if (spec.shape[d] > 1) affine.steps[d] = numbers[places[d]] - numbers[0];
  }
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    int64_t expected = affine.base;
    for (int d = 0; d < spec.rank(); ++d)
      expected += i / places[d] % spec.shape[d] * affine.steps[d];
    if (numbers[i] != expected) return {};
  }
  return affine;
}

std::optional<double> Term::Number() const {
  if (is_stored() && stored_.spec.dtype == DType::kBool) {
    const Value& root = graph().values[stored_.root];
    if (root.source == Value::Source::kConstant && root.known.is_contiguous() &&
        std::memchr(root.known.raw_data(), 0, root.known.bytes()) == nullptr)
      return 1;
  }
  Tensor number;
  if (Is(Primitive::kConstant)) {
    number = Tensor::Borrow(&instruction().immediate, {instruction().dtype});
  } else if (is_stored() && std::ranges::count(stored_.strides, 0) == stored_.spec.rank() &&
             graph().values[stored_.root].known.defined()) {
    number = graph().values[stored_.root].known.View({stored_.spec.dtype}, {}, stored_.offset);
  }
  if (!number.defined() || !kPlainTypes.contains(number.dtype())) return {};
  return number.Cast(DType::kFloat64).ToVector<double>()[0];
}

Term Term::Reduced(Primitive reduction) const {
  if (!is_stored()) return {};
  Term sum = *this;
  sum.Enter(true);
  if (!sum.Is(reduction) || NumElements(sum.node_->loop().domain) != NumElements(*frame_))
    return {};
  return sum[0];
}

const Node* Term::Kernel(std::string_view type) const {
  if (!is_stored() || uses_->producer(stored_.root) < 0) return nullptr;
  const Node& node = graph().nodes[uses_->producer(stored_.root)];
  const TensorSpec& whole = graph().values[stored_.root].spec;
  const bool is_whole = stored_.is_contiguous() && stored_.spec.size() == whole.size() &&
                        stored_.spec.dtype == whole.dtype;
  return is_whole && node.runs(type) ? &node : nullptr;
}

bool Term::operator==(const Term& other) const {
  if (is_stored() && other.is_stored()) {
    return stored_.root == other.stored_.root && stored_.offset == other.stored_.offset &&
           stored_.strides == other.stored_.strides && stored_.spec == other.stored_.spec;
  }
  return node_ != nullptr && node_ == other.node_ && instruction_ == other.instruction_ &&
         in_frame_ == other.in_frame_;
}

}  // namespace doppio
