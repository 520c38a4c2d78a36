// Operators that write the rows that indices name.

#include <string>
#include <utility>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/common/original.h"
#include "doppio/operators/fill/filler.h"
#include "doppio/operators/index/row_updates.h"
#include "doppio/operators/train/adam.h"

namespace doppio {
namespace {

constexpr const char* kIndicesDoc =
    "Rows; one that is out of range is an error. If one repeats, its updates are made in order.";

// A tensor as a matrix of rows, and the indices into it.
class Table {
 public:
  Table(Composer& op, const TensorSpec& spec, int indices)
      : op_(op),
        spec_(spec),
        indices_(op.Reshape(op.input_part(indices), {op.input(indices).size()})) {
    Require(spec.rank() > 0, "a tensor of rank 0 has no rows");
    Require(spec.shape[0] > 0 || count() == 0, "there are indices, but no rows");
    // In a step of its own, so that the update cannot fail half way.
    if (!is_unchanged())
      indices_ = CheckedRange(op, indices_, spec.shape[0] - 1,
                              StrCat("an index is out of the range 0 to ", spec.shape[0] - 1));
  }

  const Part& indices() const { return indices_; }
  bool is_unchanged() const { return count() == 0 || spec_.size() == 0; }

  Part Rows(const Part& part, DType dtype) const {
    Require(part.shape() == spec_.shape, "the shapes ", spec_.shape, " and ", part.shape(),
            " differ");
    return CastPart(op_, op_.Reshape(part, {spec_.shape[0], columns()}), dtype);
  }
  Part Values(int input, DType dtype) const {
    Require(op_.input(input).size() == NumElements({count(), columns()}), "input ", input, " is ",
            op_.input(input), ", and must have a row of ", columns(), " for each of the ", count(),
            " indices");
    return CastPart(op_, op_.Reshape(op_.input_part(input), {count(), columns()}), dtype);
  }
  Part Restored(const Part& rows) const {
    return op_.Reshape(CastPart(op_, rows, spec_.dtype), spec_.shape);
  }

 private:
  int64_t count() const { return indices_.spec.size(); }
  int64_t columns() const { return SizeFrom(spec_.shape, 1); }

  Composer& op_;
  TensorSpec spec_;
  Part indices_;
};

Part FactorPart(Composer& op, const Part& part, const char* name, DType dtype) {
  return op.Compute({part}, [&](const Exprs& in) { return Cast(ScalarInput(in[0], name), dtype); });
}

Parts ScatterAssign(Composer& op) {
  const TensorSpec& data = op.input(0);
  Require(op.input(2).dtype == data.dtype, "the data are ", data.dtype, " and the slices ",
          op.input(2).dtype, "; convert one with Cast");
  const Table table(op, data, 1);
  const Parts inputs = {table.Rows(op.input_part(0), data.dtype), table.indices(),
                        table.Values(2, data.dtype)};
  return {table.is_unchanged() ? op.input_part(0) : table.Restored(op.Add("_AssignRows", inputs))};
}

Parts ScatterWeightedSum(Composer& op) {
  Require(op.num_inputs() % 2 == 1, "after the indices come pairs of slices and their weight");
  const DType dtype = Widened(op.input(0).dtype);
  const Table table(op, op.input(0), 2);
  Parts terms;
  for (int i = 3; i < op.num_inputs(); i += 2) {
    terms.insert(terms.end(), {table.Values(i, dtype), op.input_part(i + 1)});
  }
  const Parts inputs = {table.Rows(op.input_part(0), dtype), table.indices(),
                        op.Add("WeightedSum", terms),
                        FactorPart(op, op.input_part(1), "keep", dtype)};
  return {table.is_unchanged() ? op.input_part(0) : table.Restored(op.Add("_AddRows", inputs))};
}

// The inputs of a sparse optimizer, by their numbers.
struct Roles {
  int parameter;
  std::vector<int> states;
  int indices;
  int gradient;
};

// Returns the parameter, the steps and the states, each like its input.
Parts OptimizeRows(Composer& op, const Roles& roles, const Part& rate, UpdateRule rule,
                   Arguments arguments) {
  const DType dtype = Widened(op.input(roles.parameter).dtype);
  const Table table(op, op.input(roles.parameter), roles.indices);
  Parts originals = {op.input_part(roles.parameter), op.input_part(roles.gradient)};
  Parts inputs = {table.Rows(originals[0], dtype), table.indices(),
                  table.Values(roles.gradient, dtype), FactorPart(op, rate, "rate", dtype)};
  for (const int state : roles.states)
    inputs.push_back(table.Rows(originals.emplace_back(op.input_part(state)), dtype));
  if (table.is_unchanged()) return originals;
  arguments["rule"] = static_cast<int>(rule);
  Parts results = op.Add("_OptimizeRows", inputs, arguments, static_cast<int>(originals.size()));
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = op.Reshape(CastPart(op, results[i], originals[i].dtype()), originals[i].shape());
  return results;
}

Parts SparseAdagrad(Composer& op) {
  Require(op.arg<int64_t>("counter_halflife") == -1, "`counter_halflife` must be -1");
  const Parts results =
      OptimizeRows(op, {0, {1}, 2, 3}, op.input_part(4), UpdateRule::kAdagrad,
                   {{"a", op.argument("weight_decay")}, {"epsilon", op.argument("epsilon")}});
  return {results[0], results[2]};
}

Parts SparseMomentum(Composer& op) {
  const UpdateRule rule = op.arg<bool>("nesterov") ? UpdateRule::kNesterov : UpdateRule::kMomentum;
  const Parts results =
      OptimizeRows(op, {3, {1}, 4, 0}, op.input_part(2), rule, {{"a", op.argument("momentum")}});
  return {results[1], results[2], results[0]};
}

Parts SparseAdam(Composer& op) {
  Require(!op.arg<bool>("enableRAdam"), "`enableRAdam` is not supported");
  const Part rate = op.Compute({op.input_part(5), op.input_part(6)}, [&](const Exprs& in) {
    return Cast(in[0], DType::kFloat64) * AdamCorrection(op, in[1]);
  });
  const Parts results = OptimizeRows(op, {0, {1, 2}, 3, 4}, rate, UpdateRule::kAdam,
                                     {{"a", op.argument("beta1")},
                                      {"b", op.argument("beta2")},
                                      {"epsilon", op.argument("epsilon")}});
  return {results[0], results[2], results[3]};
}

Parts SparseToDense(Composer& op) {
  const bool has_like = op.num_inputs() == 3;
  Require(has_like != op.has_arg("output_first_dim"),
          "give the number of rows once: by a third input, or as `output_first_dim`");
  TensorSpec spec = op.input(has_like ? 2 : 1);
  if (!kFloatTypes.contains(spec.dtype)) spec = {op.input(1).dtype, spec.shape};
  if (!has_like && spec.rank() > 0) spec.shape[0] = op.arg<int64_t>("output_first_dim");
  const DType dtype = Widened(spec.dtype);
  const Table table(op, spec, 0);
  const Parts inputs = {table.Rows(ZerosView(op, dtype, spec.shape), dtype), table.indices(),
                        table.Values(1, dtype)};
  return {table.Restored(table.is_unchanged() ? inputs[0] : op.Add("_AddRows", inputs))};
}

Schema SparseForm(const std::string& dense, const Strings& inputs, const Strings& outputs) {
  Schema schema("Sparse" + dense);
  for (const std::string& name : inputs) {
    name == "indices" ? schema.Input(name, kIndexTypes, kIndicesDoc)
                      : schema.Input(name, kFloatTypes);
  }
  for (const std::string& name : outputs) schema.Output(name);
  return schema.Doc(dense +
                    " for the rows that the indices name, given a row of the gradient for each. "
                    "The other rows and their state stay as they are.");
}

}  // namespace

DOPPIO_OPERATORS(sparse_updates, registry) {
  registry.Add(Schema("ScatterAssign")
                   .Doc("The data, with slices in place of some rows. Given the name of the data, "
                        "it touches only those.")
                   .Input("data", kPlainTypes)
                   .Input("indices", kIndexTypes, kIndicesDoc)
                   .Input("slices", kPlainTypes, "A row for each index.")
                   .Output("new_data")
                   .Composite(ScatterAssign));
  registry.Add(
      Schema("ScatterWeightedSum")
          .Doc("Multiplies some rows of the data by `keep`, and adds weighted slices to them.")
          .Input("data", kFloatTypes)
          .Input("keep", kFloatTypes, "One element.")
          .Input("indices", kIndexTypes, kIndicesDoc)
          .InputList("terms", kFloatTypes, "Each tensor of slices, and then its weight.")
          .Output("new_data")
          .Composite(ScatterWeightedSum));
  registry.Add(SparseForm("Adagrad", {"parameter", "sum", "indices", "gradient", "rate"},
                          {"new_parameter", "new_sum"})
                   .Arg("epsilon", 1e-5F, "As in Adagrad.")
                   .Within(0)
                   .Arg("weight_decay", 0.0F, "As in Adagrad.")
                   .Within(0)
                   .Arg("counter_halflife", -1, "Only -1.")
                   .Composite(SparseAdagrad));
  registry.Add(Original(registry, "MomentumSGDUpdate")
                   .WithArgs(SparseForm("MomentumSGDUpdate",
                                        {"gradient", "velocity", "rate", "parameter", "indices"},
                                        {"step", "new_velocity", "new_parameter"}))
                   .Composite(SparseMomentum));
  registry.Add(Original(registry, "Adam")
                   .WithArgs(SparseForm(
                       "Adam", {"parameter", "mean", "square", "indices", "gradient", "rate"},
                       {"new_parameter", "new_mean", "new_square"}))
                   .Input("iteration", kIntegerTypes)
                   .Arg("enableRAdam", false, "Only false.")
                   .Composite(SparseAdam));
  registry.Add(
      Schema("SparseToDense")
          .Doc("Zeros, with each row of the values added to the row that its index names.")
          .Input("indices", kIndexTypes, kIndicesDoc)
          .Input("values", kFloatTypes)
          .OptionalInput("like", kAllTypes, "Lends its shape and, if a float, its dtype.")
          .Output("Y")
          .OptionalArg("output_first_dim", {ArgumentKind::kInt}, "The rows, in place of `like`.")
          .Composite(SparseToDense)
          .Gradient(Differentiate));
}

}  // namespace doppio
