#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

// A label for each dimension. Those under "..." are the characters below kMaxRank, from the right.
using Labels = std::string;

struct Term {
  Part part;
  Labels labels;

  bool has(char label) const { return labels.find(label) != Labels::npos; }
  int64_t size(char label) const { return part.shape()[labels.find(label)]; }
};

bool IsLetter(char c) { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z'); }

Labels Unnamed(int64_t count) {
  Labels labels;
  while (count > 0) labels += static_cast<char>(--count);
  return labels;
}

// `unnamed` gives the labels for "...", from the number of letters.
template <class Function>
Labels ParseLabels(std::string text, const Function& unnamed) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  Require(std::ranges::all_of(text, IsLetter),
          "a term of `equation` may have letters and one \"...\"");
  return dots == std::string::npos ? text : text.insert(dots, unnamed(std::ssize(text)));
}

// A label that is repeated takes the diagonal, which is a view.
Term ParseTerm(Composer& op, int index, const std::string& text) {
  const Part x = op.input_part(index);
  const Labels labels =
      ParseLabels(text, [&](int64_t letters) { return Unnamed(x.rank() - letters); });
  Require(std::ssize(labels) == x.rank(), "the term \"", text, "\" does not fit ", x.spec);
  Labels distinct;
  Shape shape;
  Strides strides;
  for (int d = 0; d < x.rank(); ++d) {
    if (const size_t first = distinct.find(labels[d]); first != Labels::npos) {
      Require(shape[first] == x.shape()[d], "the dimensions that \"", text,
              "\" repeats differ in size");
      strides[first] += x.strides[d];
    } else {
      distinct += labels[d];
      shape.push_back(x.shape()[d]);
      strides.push_back(x.strides[d]);
    }
  }
  return {op.View(x, {x.dtype(), shape}, strides, 0), distinct};
}

// The term's dimensions in this order, with size 1 for the labels that it lacks.
Part Arranged(Composer& op, const Term& term, const Labels& order) {
  Shape shape;
  Strides strides;
  for (const char label : order) {
    shape.push_back(term.has(label) ? term.size(label) : 1);
    strides.push_back(term.has(label) ? term.part.strides[term.labels.find(label)] : 0);
  }
  return op.View(term.part, {term.part.dtype(), shape}, strides, 0);
}

Term InWideDType(Composer& op, const Term& term) {
  return {CastPart(op, term.part, Widened(term.part.dtype())), term.labels};
}

Term SummedTo(Composer& op, const Term& term, const Labels& needed) {
  Ints axes;
  Labels kept;
  for (int d = 0; d < std::ssize(term.labels); ++d) {
    if (needed.find(term.labels[d]) == Labels::npos) {
      axes.push_back(d);
    } else {
      kept += term.labels[d];
    }
  }
  if (axes.empty()) return term;
  return {op.Add("ReduceSum", {InWideDType(op, term).part}, {{"axes", axes}, {"keepdims", false}}),
          kept};
}

// Multiplies two terms, and sums over the labels that are not `needed`, which both have.
Term Contract(Composer& op, const Term& a, const Term& b, const Labels& needed) {
  if (a.part.dtype() != b.part.dtype())
    return Contract(op, InWideDType(op, a), InWideDType(op, b), needed);
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const char label : a.labels)
    (!b.has(label) ? rows : needed.find(label) == Labels::npos ? inner : batch) += label;
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](char label) { return !a.has(label); });
  const Labels result = batch + rows + columns;
  const Part left = Arranged(op, a, result + inner);
  const Part right = Arranged(op, b, result + inner);
  Shape shape = BroadcastShapes(left.shape(), right.shape());
  const bool is_product =
      kFloatTypes.contains(left.dtype()) && !inner.empty() &&
      std::ranges::all_of(inner, [&](char c) { return a.size(c) == b.size(c); });
  if (!is_product) {
    const Part wide = CastPart(op, left, Widened(left.dtype()));
    const Part product = op.Add("Mul", {wide, CastPart(op, right, wide.dtype())});
    return SummedTo(op, {product, result + inner}, result);
  }

  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    const Part part = Arranged(op, term, batch + down + across);
    const auto first = part.shape().begin() + std::ssize(batch);
    Shape sizes(part.shape().begin(), first);
    sizes.push_back(NumElements({first, first + std::ssize(down)}));
    sizes.push_back(NumElements({first + std::ssize(down), part.shape().end()}));
    return op.Reshape(part, sizes);
  };
  shape.resize(result.size());
  return {op.Reshape(op.Add("BatchMatMul", {matrices(a, rows, inner), matrices(b, inner, columns)}),
                     shape),
          result};
}

// Without an arrow: the unnamed dimensions, then the letters that appear once, in order.
Labels ResultLabels(const std::string& equation, const Labels& all) {
  int64_t unnamed = 0;
  while (all.find(static_cast<char>(unnamed)) != Labels::npos) ++unnamed;
  if (const size_t arrow = equation.find("->"); arrow != std::string::npos) {
    Labels labels =
        ParseLabels(equation.substr(arrow + 2), [&](int64_t) { return Unnamed(unnamed); });
    for (const char label : labels) {
      Require(std::ranges::count(labels, label) == 1 && all.find(label) != Labels::npos,
              "the result's letter ", label, " must appear once there, and in an input");
    }
    return labels;
  }
  Labels once;
  std::ranges::copy_if(equation, std::back_inserter(once),
                       [&](char c) { return IsLetter(c) && std::ranges::count(equation, c) == 1; });
  std::ranges::sort(once);
  return Unnamed(unnamed) + once;
}

Parts Einsum(Composer& op) {
  RequireOneInputDType(op);
  std::string equation = op.arg<std::string>("equation");
  std::erase(equation, ' ');
  const std::string inputs = equation.substr(0, equation.find("->")) + ',';
  Require(std::ranges::count(inputs, ',') == op.num_inputs(),
          "`equation` must have a term for each input");
  std::vector<Term> terms;
  Labels later;
  for (size_t begin = 0; begin < inputs.size(); begin = inputs.find(',', begin) + 1) {
    terms.push_back(ParseTerm(op, static_cast<int>(terms.size()),
                              inputs.substr(begin, inputs.find(',', begin) - begin)));
    later += terms.back().labels;
  }
  const Labels result = ResultLabels(equation, later);
  // Halves are rounded once, so only a lone product is taken in their own dtype.
  Term product = terms.size() > 2 ? InWideDType(op, terms[0]) : terms[0];
  later.erase(0, product.labels.size());
  for (const Term& term : std::span(terms).subspan(1)) {
    product = SummedTo(op, product, result + later);
    later.erase(0, term.labels.size());
    product =
        Contract(op, product, SummedTo(op, term, result + later + product.labels), result + later);
  }
  return {CastPart(op, Arranged(op, SummedTo(op, product, result), result), op.input(0).dtype)};
}

}  // namespace

DOPPIO_OPERATORS(einsum, registry) {
  registry.Add(
      Schema("Einsum")
          .Doc("Sums of products, written as for NumPy's einsum. The inputs are multiplied "
               "from first to last, floats as matrices.")
          .InputList("X", kNumberTypes)
          .Output("Y")
          .RequiredArg("equation", {ArgumentKind::kString}, "Such as `bij,bjk->bik`.")
          .Composite(Einsum)
          .Gradient(Differentiate));
}

}  // namespace doppio
