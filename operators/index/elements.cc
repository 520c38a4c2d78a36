// Operators that read or write single elements or slices at given places.

#include "doppio/operators/index/elements.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/index/indices.h"

namespace doppio {
namespace {

// Threads share the columns, so each element meets its updates in order.
Kernel PrepareScatter(KernelSetup& setup) {
  const ScatterProblem problem(setup);
  const int threads = cpu::ThreadsForElements(problem.count * problem.width, setup);
  return PrepareScatterFor(setup, [&]<class T>(T) -> Kernel {
    return [=](const KernelCall& call) {
      T* y = static_cast<T*>(call.outputs[0]);
      if (y != static_cast<const T*>(call.inputs[0]))
        std::copy_n(static_cast<const T*>(call.inputs[0]), problem.rows * problem.width, y);
      cpu::Share(threads, DivideUp(problem.width, 16), [&](int, int64_t first, int64_t last) {
        const int64_t begin = first * 16;
        const int64_t size = std::min(last * 16, problem.width) - begin;
        for (int64_t i = 0; i < problem.count; ++i) {
          const int64_t row = call.input<int64_t>(1)[i];
          if (row < 0 || row >= problem.rows) continue;  // An earlier step has reported it.
          const T* from = static_cast<const T*>(call.inputs[2]) + i * problem.width + begin;
          T* to = y + row * problem.width + begin;
          if (problem.reduction == ScatterProblem::Reduction::kNone) {
            std::copy_n(from, size, to);
            continue;
          }
#pragma omp simd
          for (int64_t j = 0; j < size; ++j) to[j] = problem.Combine(to[j], from[j]);
        }
      });
    };
  });
}

// As int64, counted from the start.
Part CheckedIndices(Composer& op, const Part& indices, int axis) {
  const int64_t size = op.input(0).shape[axis];
  Require(size > 0 || indices.spec.size() == 0, "dimension ", axis, " of the data is empty");
  const Part wrapped = op.Compute({indices}, [&](const Exprs& in) {
    const Expr index = Cast(in[0], DType::kInt64);
    return Where(index < 0, index + size, index);
  });
  return CheckedRange(op, wrapped, size - 1,
                      StrCat("an index is out of range: dimension ", axis, " of the data takes ",
                             -size, " to ", size - 1));
}

// The row-major positions in the data that input 1 names, in its shape.
Part ElementPositions(Composer& op) {
  const Shape& shape = op.input(0).shape;
  const Shape& picked = op.input(1).shape;
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), std::ssize(shape));
  Require(picked.size() == shape.size(), "the indices must have the rank of the data");
  const Strides strides = ContiguousStrides(shape);
  return op.Compute({CheckedIndices(op, op.input_part(1), axis)}, [&](const Exprs& in) {
    Expr position = in[0] * strides[axis];
    for (int d = 0; d < std::ssize(shape); ++d) {
      if (d == axis) continue;
      Require(picked[d] <= shape[d], "the indices are larger than the data in dimension ", d);
      position = position + PlaceAlong(picked, d) * strides[d];
    }
    return position;
  });
}

// The data as a matrix, the rows that the tuples of input 1 name, and the shape of those slices.
struct Slices {
  Part matrix;
  Part rows;
  Shape shape;
};

Slices SlicesOfTuples(Composer& op, int64_t batch_rank) {
  const Shape& shape = op.input(0).shape;
  const Part tuples = op.input_part(1);
  const int last = tuples.rank() - 1;
  Require(0 <= batch_rank && batch_rank <= last &&
              tuples.shape()[last] <= std::ssize(shape) - batch_rank &&
              std::equal(shape.begin(), shape.begin() + batch_rank, tuples.shape().begin()),
          "the indices must start with the data's ", batch_rank,
          " batch dimensions, and end with tuples that are no longer than its others");
  const int indexed = static_cast<int>(batch_rank + tuples.shape()[last]);
  Parts coordinates;
  for (int d = static_cast<int>(batch_rank); d < indexed; ++d)
    coordinates.push_back(CheckedIndices(op, op.Slice(tuples, last, d - batch_rank, 1), d));
  Shape picked(tuples.shape().begin(), tuples.shape().end() - 1);
  const Part rows = op.Compute(coordinates, [&](const Exprs& in) {
    Expr row = BroadcastTo(Cast(0, DType::kInt64), picked);
    for (int d = 0; d < indexed; ++d)
      row = row * shape[d] +
            (d < batch_rank ? PlaceAlong(picked, d) : Reshape(in[d - batch_rank], picked));
    return row;
  });
  picked.insert(picked.end(), shape.begin() + indexed, shape.end());
  return {op.Reshape(op.input_part(0), {SizeBefore(shape, indexed), SizeFrom(shape, indexed)}),
          rows, picked};
}

Parts GatherElements(Composer& op) {
  return {
      op.Add("Gather", {op.Reshape(op.input_part(0), {op.input(0).size()}), ElementPositions(op)})};
}

Parts GatherND(Composer& op) {
  const Slices slices = SlicesOfTuples(op, op.arg<int64_t>("batch_dims"));
  return {op.Reshape(op.Add("Gather", {slices.matrix, slices.rows}), slices.shape)};
}

// Integers round down.
Part MeanOfUpdates(Composer& op, const Part& sums, Parts inputs) {
  const auto ones = [&](const Part& like) {
    return op.Compute(
        {}, [&](const Exprs&) { return BroadcastTo(Cast(1, like.dtype()), like.shape()); });
  };
  inputs[0] = ones(inputs[0]);
  inputs[2] = ones(inputs[2]);
  return op.Compute(
      {sums, op.Add("_ScatterRows", inputs, {{"reduction", 1}})}, [](const Exprs& in) {
        const Expr mean = in[0] / in[1];
        return kFloatTypes.contains(mean.dtype()) ? mean
                                                  : mean - Cast(mean * in[1] > in[0], mean.dtype());
      });
}

Parts Scatter(Composer& op, const Slices& slices) {
  const bool averages = op.arg<std::string>("reduction") == "mean";
  const Strings names = {"none", "add", "mul", "max", "min"};
  const int64_t reduction =
      std::ranges::find(names, averages ? "add" : op.arg<std::string>("reduction")) - names.begin();
  Require(reduction < std::ssize(names), "`reduction` is ", op.argument("reduction"),
          ", and must be none, add, mul, max, min or mean");
  const TensorSpec& data = op.input(0);
  Require(op.input(2) == TensorSpec{data.dtype, slices.shape}, "the updates must be ", data.dtype,
          slices.shape);
  if (op.input(2).size() == 0) return {op.input_part(0)};
  DType dtype = data.dtype;
  if (reduction != 0) dtype = kFloatTypes.contains(dtype) ? Widened(dtype) : DType::kInt64;
  const int64_t count = slices.rows.spec.size();
  Parts inputs = {CastPart(op, slices.matrix, dtype), op.Reshape(slices.rows, {1, count}),
                  CastPart(op, op.input_part(2), dtype)};
  if (reduction != 0 && !op.device().is_cpu())
    inputs.push_back(op.Add("_TopIndices", {inputs[1]}, {{"k", count}}));
  const Part y = op.Add("_ScatterRows", inputs, {{"reduction", reduction}});
  return {op.Reshape(CastPart(op, averages ? MeanOfUpdates(op, y, inputs) : y, data.dtype),
                     data.shape)};
}

Parts ScatterElements(Composer& op) {
  return Scatter(op, {op.Reshape(op.input_part(0), {op.input(0).size(), 1}), ElementPositions(op),
                      op.input(1).shape});
}

Parts OneHotAlongAxis(Composer& op) {
  const int64_t depth = IntInputOrArg(op, 1, "depth");
  Require(depth > 0 && op.input(2).size() == 2, "`depth` must be positive, and `values` a pair");
  Shape shape = op.input(0).shape;
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, 1);
  const Part indices = op.Reshape(op.input_part(0), shape);
  shape[axis] = depth;
  const Part values = op.Reshape(op.input_part(2), {2});
  return {op.Compute({indices, op.Slice(values, 0, 0, 1), op.Slice(values, 0, 1, 1)},
                     [&](const Exprs& in) {
                       Expr index = Cast(in[0], DType::kInt64);
                       if (op.arg<bool>("wrap_indices"))
                         index = Where(index < 0, index + depth, index);
                       return Where(index == PlaceAlong(shape, axis), in[2], in[1]);
                     })};
}

Parts ReverseSequence(Composer& op) {
  const Shape& shape = op.input(0).shape;
  const int64_t time = op.arg<int64_t>("time_axis");
  Require(
      shape.size() >= 2 && (time == 0 || time == 1) && op.arg<int64_t>("batch_axis") == 1 - time,
      "time and the batch must be the first two dimensions, in either order");
  Require(op.input(1).shape == Shape{shape[1 - time]}, "there must be a length for each sequence");
  const Part lengths = CheckedRange(op, op.input_part(1), shape[time],
                                    StrCat("a length is out of the range 0 to ", shape[time]));
  const Shape grid = {shape[0], shape[1]};
  const Part rows = op.Compute({lengths}, [&](const Exprs& in) {
    const Expr length = time == 0 ? in[0] : Reshape(in[0], {shape[0], 1});
    const Expr step = PlaceAlong(grid, static_cast<int>(time));
    const Expr move = Where(step < length, length - 1 - 2 * step, 0);
    return Position(grid) + move * (time == 0 ? shape[1] : 1);
  });
  const Part matrix = op.Reshape(op.input_part(0), {SizeBefore(shape, 2), SizeFrom(shape, 2)});
  return {op.Reshape(op.Add("Gather", {matrix, rows}), shape)};
}

Schema Indexing(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("data", kPlainTypes)
      .Input("indices", kIndexTypes,
             "A negative one counts from the end; one out of range is an error.")
      .Output("Y");
}

Schema Scattering(std::string type, const std::string& gather) {
  return Indexing(std::move(type),
                  "The data, with updates at the places that " + gather + " would read.")
      .Input("updates", kPlainTypes, "In the shape that it would give.")
      .Arg("reduction", "none",
           "`add`, `mul`, `max`, `min` or `mean` combine an element with its updates, in order. "
           "With "
           "`none`, "
           "the places should be distinct.");
}

}  // namespace

DOPPIO_OPERATORS(elements, registry) {
  const char* const axis = "The dimension to index.";
  registry.Add(
      Indexing("GatherElements",
               "For each index, the element at the index's own place, except along `axis`.")
          .Arg("axis", 0, axis)
          .Composite(GatherElements)
          .Gradient(Differentiate));
  registry.Add(
      Indexing("GatherND", "The slices named by the tuples in the indices' last dimension.")
          .Arg("batch_dims", 0, "How many leading dimensions the data and indices share.")
          .Composite(GatherND)
          .Gradient(Differentiate));
  registry.Add(Scattering("ScatterElements", "GatherElements")
                   .Arg("axis", 0, axis)
                   .Composite(ScatterElements));
  registry.Add(Scattering("ScatterND", "GatherND").Composite([](Composer& op) {
    return Scatter(op, SlicesOfTuples(op, 0));
  }));
  registry.Add(
      Schema("_ScatterRows")
          .Doc("As ScatterProblem says.")
          .Input("data", kPlainTypes)
          .Input("rows", {DType::kInt64})
          .Input("updates", kPlainTypes)
          .OptionalInput("order", {DType::kInt64}, "For a reduction on a GPU: sorts the rows.")
          .Output("Y")
          .RequiredArg("reduction", {ArgumentKind::kInt}, "A ScatterProblem::Reduction.")
          .InPlace(0, 0)
          .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("_ScatterRows", DeviceType::kCpu, PrepareScatter);

  registry.Add(
      Schema("OneHotAlongAxis")
          .Doc("Adds a dimension, along which each index marks one place, or if it is out of "
               "range none.")
          .Input("indices", kIntegerTypes)
          .Input("depth", kIntegerTypes, "One element: the size of the dimension.")
          .Input("values", kPlainTypes, "That of an unmarked place, then of a marked one.")
          .Output("Y")
          .Arg("axis", -1, "The dimension's place in Y.")
          .Arg("wrap_indices", true, "Negative indices count from the end.")
          .Composite(OneHotAlongAxis));
  registry.Add(Schema("ReverseSequence")
                   .Doc("Reverses the first steps of each sequence, and keeps the others.")
                   .Input("X", kPlainTypes)
                   .Input("lengths", kIntegerTypes, "How many steps, for each sequence.")
                   .Output("Y")
                   .Arg("time_axis", 0, "0 or 1.")
                   .Arg("batch_axis", 1, "The other.")
                   .Composite(ReverseSequence)
                   .Gradient(Differentiate));
}

}  // namespace doppio
