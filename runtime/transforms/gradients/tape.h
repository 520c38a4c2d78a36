#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/core/schema.h"

namespace doppio {

// Builds an operator through another composer, and notes each step, so that the steps can then be
// taken backwards. The forward results that no gradient reads are dead code, and those that the
// net has already are merged with the net's.
//
// A part that depends on a wanted input claims to be contiguous, wherever its elements lie. So the
// strides of a view tell which elements it takes.
class Tape final : public Composer {
 public:
  // The inputs of `forward` are the first ones of `op`.
  Tape(Composer& op, const Operator& forward, std::set<int> wanted);

  // Returns the forward operator's outputs.
  Parts Record();
  // The gradients, here and below, are parts of `op`.
  void Seed(const Part& output, const Part& gradient);
  void Rewind();
  Part InputGradient(int index);

  int num_inputs() const override { return static_cast<int>(forward_.inputs.size()); }
  int num_outputs() const override { return static_cast<int>(forward_.outputs.size()); }
  const TensorSpec& input(int index) const override { return op_.input(Checked(index)); }
  const std::string& input_name(int index) const override { return op_.input_name(Checked(index)); }
  Ints input_values(int index) const override { return op_.input_values(Checked(index)); }
  bool overwrites(int /*index*/) const override { return false; }
  bool has_arg(std::string_view name) const override { return forward_.arguments.contains(name); }
  const ArgumentValue& argument(std::string_view name) const override;

  Device device() const override { return op_.device(); }
  Precision precision() const override { return op_.precision(); }
  Part input_part(int index) override;
  // A packed weight would hide the product that it is part of.
  bool is_weight(const Part& /*part*/) const override { return false; }
  // What is differentiated stays an expression, whatever its indices.
  Tensor KnownElements(const Part& /*part*/) override { return {}; }
  Part Derive(const std::function<Part()>& build) override { return build(); }

  using Composer::Add;
  Parts Add(const std::string& type, const Parts& inputs, Arguments arguments,
            int num_outputs) override;
  Parts ComputeAll(const Parts& inputs,
                   const std::function<Exprs(const Exprs&)>& function) override;
  Part View(const Part& part, TensorSpec spec, Strides strides, int64_t offset) override;
  Part Contiguous(const Part& part) override;
  Part Concat(const Parts& parts, int axis) override;

 private:
  struct Variable {
    Part real;
    bool is_active;
    Parts terms{};  // Its gradient is their sum.
  };

  int Checked(int index) const;
  Part Track(const Part& real, bool depends_on_wanted);
  Parts Track(const Parts& reals, bool depends_on_wanted);
  Part Real(const Part& part) const { return variables_.at(part.id).real; }
  Parts Reals(const Parts& parts) const;
  bool IsActive(const Part& part) const { return variables_.at(part.id).is_active; }
  std::set<int> ActiveOf(const Parts& parts) const;
  void Accumulate(const Part& part, const Part& gradient);
  std::optional<Part> GradientOf(const Part& part);

  // Notes that `real` was made of `source` alone, and how its gradient becomes the source's.
  Part Linear(const Part& source, const Part& real, std::function<Part(const Part&)> back);
  Part WithShape(const Part& part, const Shape& shape);
  Part Gathered(const Part& part, const TensorView& view);

  Composer& op_;
  const Operator& forward_;
  const SchemaInfo& schema_;
  const std::set<int> wanted_;
  std::vector<std::optional<Part>> inputs_;
  std::vector<Variable> variables_;
  std::vector<std::function<void()>> steps_;
};

}  // namespace doppio
