// The functions of formulas that reduce, reshape, index and cast.

#include <algorithm>
#include <numeric>

#include "doppio/core/expr/node.h"
#include "doppio/core/function/terms.h"

namespace doppio::formula {
namespace {

int64_t IntegerOf(const Term& term) {
  const auto* integer = term.get<int64_t>();
  Require(integer != nullptr, "a whole number is needed here, such as an axis or a size");
  return *integer;
}

Terms ItemsOf(const Term& term) {
  const auto* list = term.get<Terms>();
  return list != nullptr ? *list : Terms{term};
}

Ints IntegersOf(const Term& term) {
  Ints integers;
  for (const Term& item : ItemsOf(term)) integers.push_back(IntegerOf(item));
  return integers;
}

Term ListOf(const Ints& integers) {
  Terms items;
  for (const int64_t integer : integers) items.push_back({integer});
  return {items};
}

Shape ShapeOf(const Term& term) {
  Shape shape = IntegersOf(term);
  NumElements(shape);
  return shape;
}

Ints AllAxes(const Expr& x) {
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Term Reduced(const Terms& in, const Expr& x, Expr (*reduce)(const Expr&, const Ints&)) {
  Require(in.size() == 1 || in[1].get<Expr>() == nullptr,
          "this reduces along axes; `maximum` and `minimum` compare two tensors");
  const bool has_axes = in.size() > 1 && in[1].get<Term::None>() == nullptr;
  return {reduce(x, has_axes ? IntegersOf(in[1]) : AllAxes(x))};
}

Term SumOf(const Terms& in) {
  const Expr x = TensorOf(in[0]);
  return Reduced(in, kFloatTypes.contains(x.dtype()) ? x : Cast(x, DType::kInt64), ReduceSum);
}

Term MeanOf(const Terms& in) {
  const Expr x = TensorOf(in[0]);
  return Reduced(in, kFloatTypes.contains(x.dtype()) ? x : Cast(x, DType::kFloat32), ReduceMean);
}

Term Reshaped(const Terms& in) {
  const Expr x = TensorOf(in[0]);
  Shape shape = IntegersOf(in[1]);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = x.spec().size() / std::max<int64_t>(NumElements(shape), 1);
  }
  return {Reshape(x, shape)};
}

Term Squeezed(const Terms& in) {
  const Expr x = TensorOf(in[0]);
  Shape shape = x.shape();
  for (const int64_t axis : IntegersOf(in[1])) {
    int64_t& size = shape[CanonicalAxis(axis, x.rank())];
    Require(size == 1, "dimension ", axis, " of ", x.spec(), " cannot be squeezed");
    size = -1;
  }
  std::erase(shape, -1);
  return {Reshape(x, shape)};
}

Term Transposed(const Terms& in) {
  const Expr x = TensorOf(in[0]);
  Ints axes = AllAxes(x);
  std::ranges::reverse(axes);
  return {Transpose(x, in.size() > 1 ? IntegersOf(in[1]) : axes)};
}

Term Taken(const Terms& in) {
  Exprs indices;
  for (const Term& item : ItemsOf(in[2])) indices.push_back(TensorOf(item));
  return {TakeAlong(TensorOf(in[0]), IntegersOf(in[1]), indices)};
}

// 0 to size - 1, along one axis of a tensor of this rank.
Expr Places(int rank, int axis, int64_t size) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return Position(shape);
}

struct Stretch {
  int64_t start;
  int64_t count;
  int64_t step;
};

// Python's rules for a slice, or for one place.
Stretch StretchOf(const Term& subscript, int64_t size) {
  const auto* range = subscript.get<Term::Range>();
  if (range == nullptr) {
    Require(subscript.get<Expr>() == nullptr, "a tensor is no subscript; use takealong");
    const int64_t place = IntegerOf(subscript);
    Require(-size <= place && place < size, place, " is out of range for a size of ", size);
    return {place < 0 ? place + size : place, 1, 1};
  }
  const int64_t step = std::clamp(range->step.value_or(1), -size - 1, size + 1);
  Require(step != 0, "a slice's step is 0");
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](std::optional<int64_t> place, bool is_high) {
    if (!place) return is_high ? size + lowest : lowest;
    return std::clamp(*place < 0 ? *place + size : *place, lowest, size + lowest);
  };
  const int64_t start = bound(range->start, step < 0);
  const int64_t reach = bound(range->stop, step > 0) - start;
  return {start, std::max<int64_t>((reach + step - (step > 0 ? 1 : -1)) / step, 0), step};
}

Term ItemsAt(const Terms& list, const Term& subscript) {
  const auto [start, count, step] = StretchOf(subscript, std::ssize(list));
  if (subscript.get<Term::Range>() == nullptr) return list[start];
  Terms items;
  for (int64_t i = 0; i < count; ++i) items.push_back(list[start + i * step]);
  return {items};
}

Term Subscripted(const Terms& in) {
  if (const auto* list = in[0].get<Terms>()) {
    Require(in.size() == 2, "a list takes one subscript");
    return ItemsAt(*list, in[1]);
  }
  Expr x = TensorOf(in[0]);
  Terms subscripts(in.begin() + 1, in.end());
  const auto is_ellipsis = [](const Term& term) { return term.get<Term::Ellipsis>() != nullptr; };
  const auto named = std::ranges::count_if(subscripts, [&](const Term& term) {
    return !is_ellipsis(term) && term.get<Term::None>() == nullptr;
  });
  Require(named <= x.rank(), "there are ", named, " subscripts for ", x.spec());
  auto rest = std::ranges::find_if(subscripts, is_ellipsis);
  if (rest != subscripts.end()) rest = subscripts.erase(rest);
  subscripts.insert(rest, x.rank() - named, {Term::Range{}});

  Shape shape;
  int axis = 0;
  for (const Term& subscript : subscripts) {
    if (subscript.get<Term::None>() != nullptr) {
      shape.push_back(1);
      continue;
    }
    Require(!is_ellipsis(subscript), "there is more than one `...`");
    const auto [start, count, step] = StretchOf(subscript, x.shape()[axis]);
    if (subscript.get<Term::Range>() != nullptr) shape.push_back(count);
    if (count != x.shape()[axis] || step != 1)
      x = TakeAtValidPlaces(x, {axis}, {Places(x.rank(), axis, count) * step + start});
    ++axis;
  }
  return {Reshape(x, shape)};
}

Term Concatenated(const Terms& in) {
  const Exprs parts = InOneDType(ItemsOf(in[0]));
  Require(!parts.empty(), "there is nothing to join");
  Shape shape = parts[0].shape();
  const int axis = CanonicalAxis(in.size() > 1 ? IntegerOf(in[1]) : 0, parts[0].rank());
  int64_t total = 0;
  for (const Expr& part : parts) {
    if (part.rank() == parts[0].rank()) total += shape[axis] = part.shape()[axis];
    Require(part.shape() == shape, "the shapes ", parts[0].shape(), " and ", part.shape(),
            " differ in more than dimension ", axis);
  }
  const Expr place = Places(parts[0].rank(), axis, total);
  Expr whole = parts[0];
  int64_t begin = 0;
  for (const Expr& part : parts) {
    const int64_t size = part.shape()[axis];
    if (size == 0) continue;
    const Expr taken = TakeAtValidPlaces(part, {axis}, {Min(Max(place - begin, 0), size - 1)});
    whole = begin == 0 ? taken : Where(place < begin, whole, taken);
    begin += size;
  }
  return {whole};
}

Term Converted(const Terms& in) {
  const auto* named = in[1].get<DType>();
  const DType dtype = named != nullptr ? *named : TensorOf(in[1]).dtype();
  return {Cast(TensorOf(in[0], dtype), dtype)};
}

Term CommonShape(const Terms& in) {
  Shape shape;
  for (const Term& term : in) shape = BroadcastShapes(shape, ShapeOf(term));
  return ListOf(shape);
}

Term Listed(const Terms& in) {
  for (const Term& item : in) Require(item.get<Terms>() == nullptr, "a list cannot hold a list");
  return {in};
}

Term Sliced(const Terms& in) {
  const auto bound = [&](size_t i) {
    const bool is_given = i < in.size() && in[i].get<Term::None>() == nullptr;
    return is_given ? std::optional(IntegerOf(in[i])) : std::nullopt;
  };
  return {Term::Range{bound(0), bound(1), bound(2)}};
}

template <Expr (*kTriangle)(int64_t, int64_t, int64_t)>
Term Triangle(const Terms& in) {
  const Shape shape = ShapeOf({Terms{in[0], in[1]}});
  return {kTriangle(shape[0], shape[1], in.size() > 2 ? IntegerOf(in[2]) : 0)};
}

Term ShiftedRight(const Terms& in) {
  const int64_t bits = IntegerOf(in[1]);
  Require(0 <= bits && bits < 64, "cannot shift by ", bits, " bits");
  return {ShiftRight(TensorOf(in[0]), static_cast<int>(bits))};
}

}  // namespace

const std::map<std::string, Structural, std::less<>>& StructuralFunctions() {
  constexpr size_t kMostItems = 1000;
  using In = const Terms&;
  static const std::map<std::string, Structural, std::less<>> kFunctions = {
      {"sum", {1, 2, SumOf}},
      {"mean", {1, 2, MeanOf}},
      {"max", {1, 2, [](In in) { return Reduced(in, TensorOf(in[0]), ReduceMax); }}},
      {"min", {1, 2, [](In in) { return Reduced(in, TensorOf(in[0]), ReduceMin); }}},
      {"cast", {2, 2, Converted}},
      {"reshape", {2, 2, Reshaped}},
      {"squeeze", {2, 2, Squeezed}},
      {"transpose", {1, 2, Transposed}},
      {"broadcastto",
       {2, 2, [](In in) { return Term{BroadcastTo(TensorOf(in[0]), ShapeOf(in[1]))}; }}},
      {"broadcastshapes", {0, kMostItems, CommonShape}},
      {"concatenate", {1, 2, Concatenated}},
      {"takealong", {3, 3, Taken}},
      {"position", {1, 1, [](In in) { return Term{Position(ShapeOf(in[0]))}; }}},
      {"uppertriangle", {2, 3, Triangle<UpperTriangle>}},
      {"lowertriangle", {2, 3, Triangle<LowerTriangle>}},
      {"shiftright", {2, 2, ShiftedRight}},
      {".shape", {1, 1, [](In in) { return ListOf(TensorOf(in[0]).shape()); }}},
      {".size", {1, 1, [](In in) { return Term{TensorOf(in[0]).spec().size()}; }}},
      {".dtype", {1, 1, [](In in) { return Term{TensorOf(in[0]).dtype()}; }}},
      {"[,]", {0, kMostItems, Listed}},
      {"[:]", {2, 3, Sliced}},
      {"[]", {2, kMostItems, Subscripted}}};
  return kFunctions;
}

}  // namespace doppio::formula
