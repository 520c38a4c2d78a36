#pragma once

// Reads a graph's loops as formulas, through the views between them.

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/runtime/graph/uses.h"

namespace doppio {

// A way through all the elements of a dense root. Along an axis whose step is 0 it stands still.
struct Walk {
  Shape shape{};
  Strides steps{};

  // Whether it meets each of the root's elements, and only by standing still meets one again.
  bool Covers(const Value& root) const;
};

// `steps` lead through a second tensor along the axes of `from`. Returns those that meet the same
// elements along the axes of `to`, a walk through the same root, if there are such steps. Where
// `from` stands still, as a reduction does, `to` must stand still for as long.
std::optional<Strides> Translate(const Strides& steps, const Walk& from, const Walk& to);

// A value for each point of a frame: elements that are stored, an instruction of a loop, or both.
// A default Term matches nothing. The frame must outlive its terms.
class Term {
 public:
  Term() = default;
  // Whether a term shows the casts among floats, or looks past them.
  enum class Casts : uint8_t { kHidden, kShown };

  // The elements of a view whose shape is the frame.
  Term(const Uses& uses, const Shape& frame, const Value& view, Casts casts = Casts::kHidden);

  bool Is(Primitive primitive) const;
  // An operand of the instruction. That of a plain copy is what it loads.
  Term operator[](int index) const;
  // Both orders of the operands, if it is this primitive.
  std::vector<std::pair<Term, Term>> EitherWay(Primitive primitive) const;
  // Null if it is only stored.
  const Instruction* code() const { return node_ != nullptr ? &instruction() : nullptr; }
  // Of a kIndex or a kMask, or of integers that are known and evenly spaced; along the frame.
  std::optional<Affine> Coordinates() const;
  // A number that is the same everywhere, and known while compiling.
  std::optional<double> Number() const;
  // If it is this reduction along the axes on which it stands still, the terms.
  Term Reduced(Primitive reduction) const;
  // The kernel of this type that wrote it, if it is all of that kernel's output in row-major order.
  const Node* Kernel(std::string_view type) const;

  bool defined() const { return uses_ != nullptr; }
  bool is_stored() const { return stored_.root >= 0; }
  // The view, if it is stored.
  const Value& stored() const { return stored_; }

  bool operator==(const Term& other) const;

 private:
  const Graph& graph() const { return uses_->graph(); }
  const Instruction& instruction() const { return node_->loop().program.code[instruction_]; }
  // Looks into the loop that wrote the stored elements, if it reduces or not, as is asked.
  void Enter(bool reduces);
  int32_t PastCasts(int32_t index) const;
  Term OfInstruction(int32_t index) const;

  const Uses* uses_ = nullptr;
  const Shape* frame_ = nullptr;
  Casts casts_ = Casts::kHidden;
  Value stored_;
  const Node* node_ = nullptr;
  int32_t instruction_ = -1;
  Strides in_domain_;  // The steps through the node's output along its domain,
  Strides in_frame_;   // and along the frame.
};

}  // namespace doppio
