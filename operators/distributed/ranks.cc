// Operators that depend on this process's place among the ranks, and send nothing.

#include <string>
#include <vector>

#include "doppio/core/schema/views.h"
#include "doppio/core/world/world.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/distributed/exchange.h"

namespace doppio {
namespace {

std::vector<TensorView> Shard(const OpContext& op, const Strides& strides) {
  const World& world = World::Join();
  const TensorSpec& x = op.input(0);
  const int64_t rows = RowsOf(x);
  if (rows == 1 || world.size() == 1) return {{x, strides}};
  if (op.num_inputs() == 2 && RowsOf(op.input(1)) != 1) {
    Require(rows == RowsOf(op.input(1)) * world.size(),
            "both were taken for part of the batch, but come from different numbers of rows; name "
            "the blobs that hold the batch (data_parallel --batch)");
  }
  Require(rows % world.size() == 0, "a batch of ", rows, " rows does not divide among ",
          world.size(), " ranks; change one of the two numbers");
  const int64_t share = rows / world.size();
  return {Sliced({x, strides}, 0, world.rank() * share, share)};
}

Exprs CreateCommonWorld(const OpContext& op, const Exprs& /*inputs*/) {
  const World& world = World::Join();
  Require(!op.has_arg("size") || op.arg<int>("size") == world.size(),
          "`size` is not the number of ranks, ", world.size(), "; mpirun -n decides that");
  Require(!op.has_arg("rank") || op.arg<int>("rank") == world.rank(), "`rank` is not this rank, ",
          world.rank(), "; leave it out");
  return {BroadcastTo(Cast(0, DType::kInt32), {0})};
}

}  // namespace

DOPPIO_OPERATORS(ranks, registry) {
  registry.Add(Schema("Shard")
                   .Doc("This rank's equal share of X's rows, as a view. A scalar or a single row "
                        "is left whole.")
                   .Input("X")
                   .OptionalInput("like", kAllTypes, "Another share, which must have as many rows.")
                   .Output("Y")
                   .Views(Shard));
  registry.Add(Schema("Rank")
                   .Doc("This process's number, from 0, and the number of ranks, as int64 scalars.")
                   .Output("rank")
                   .OptionalOutput("size")
                   .Expression([](const OpContext&, const Exprs&) {
                     return Exprs{Cast(World::Join().rank(), DType::kInt64),
                                  Cast(World::Join().size(), DType::kInt64)};
                   }));
  registry.Add(Unary("DivideByRanks", kFloatTypes, "X over the number of ranks.",
                     [](const Expr& x) { return x / World::Join().size(); }));
  for (const char* type : {"CreateCommonWorld", "MPICreateCommonWorld"}) {
    registry.Add(Schema(type)
                     .Doc("The first input of a collective in Caffe2's form. It stands for all the "
                          "ranks that mpirun started, and is an empty tensor.")
                     .Output("world")
                     .OptionalArg("size", {ArgumentKind::kInt}, "Must be the number of ranks.")
                     .OptionalArg("rank", {ArgumentKind::kInt}, "Must be this process's rank.")
                     .IgnoredArgs({"interface", "mpi_rendezvous", "status_blob", "sync",
                                   "timeout_ms", "transport"})
                     .Expression(CreateCommonWorld));
  }
}

}  // namespace doppio
