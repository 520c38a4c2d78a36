#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/distributed/exchange.h"

namespace doppio {
namespace {

using Kind = Collective::Kind;

// In Caffe2's form the first input is the common world, and has no output.
bool HasCommonWorld(const OpContext& op) {
  Require(op.num_inputs() == op.num_outputs() || op.num_inputs() == op.num_outputs() + 1, "it has ",
          Counted(op.num_inputs(), "input"), " and ", Counted(op.num_outputs(), "output"),
          "; give one output for each tensor");
  if (op.num_inputs() == op.num_outputs()) return false;
  Require(op.input(0) == TensorSpec{DType::kInt32, {0}},
          "it has an input more than outputs, and the first is not from CreateCommonWorld");
  return true;
}

Parts Tensors(Composer& op) {
  Parts parts;
  for (int i = HasCommonWorld(op) ? 1 : 0; i < op.num_inputs(); ++i) {
    parts.push_back(op.input_part(i));
  }
  return parts;
}

// MPI has no halves, NCCL has no 16-bit integers, and Open MPI 4's sums of short integers saturate.
DType ExchangedDType(DType dtype) {
  return SizeOf(dtype) >= 4 || kHalfTypes.contains(dtype) ? Widened(dtype) : DType::kInt32;
}

class Reducer {
 public:
  explicit Reducer(Composer& op) : op_(op), name_(op.arg<std::string>("reduce")) {
    const std::map<std::string, Kind> kinds = {
        {"sum", Kind::kSum}, {"mean", Kind::kSum}, {"max", Kind::kMax}, {"min", Kind::kMin}};
    Require(kinds.contains(name_), "`reduce` is ", Quoted(name_), "; use sum, mean, max or min");
    kind_ = kinds.at(name_);
  }

  Parts Reduce(const Parts& parts) {
    for (const Part& part : parts) CheckDType(part.dtype());
    Parts results(parts.size());
    for (const std::vector<size_t>& bucket : Buckets(parts)) ReduceBucket(parts, bucket, results);
    return results;
  }

 private:
  void CheckDType(DType dtype) const {
    Require(kPlainTypes.contains(dtype), "it cannot reduce ", dtype, "; Dequantize it first");
    Require(name_ != "mean" || kFloatTypes.contains(dtype), "a mean is of floats, not of ", dtype,
            "; Cast it first");
    Require(name_ != "sum" || dtype != DType::kBool,
            "it cannot sum bool; Cast it, or use max for `or` and min for `and`");
  }

  // In the order in which they fill, so that the first can leave while the rest are computed.
  std::vector<std::vector<size_t>> Buckets(const Parts& parts) const {
    const int64_t limit = op_.arg<int64_t>("bucket_bytes");
    Require(limit >= 0, "`bucket_bytes` is ", limit, ", and must be 0 or more");
    std::vector<std::vector<size_t>> buckets;
    std::map<DType, std::pair<std::vector<size_t>, int64_t>> open;
    for (size_t i = 0; i < parts.size(); ++i) {
      const DType dtype = ExchangedDType(parts[i].dtype());
      auto& [members, bytes] = open[dtype];
      members.push_back(i);
      bytes += parts[i].spec.size() * static_cast<int64_t>(SizeOf(dtype));
      if (bytes >= limit) buckets.push_back(std::move(open.extract(dtype).mapped().first));
    }
    for (auto& [dtype, bucket] : open) buckets.push_back(std::move(bucket.first));
    return buckets;
  }

  void ReduceBucket(const Parts& parts, std::vector<size_t> members, Parts& results) {
    // With the roundest sizes first, each tensor starts as well aligned as its own size is.
    std::ranges::stable_sort(members, std::greater(), [&](size_t i) {
      return std::countr_zero(static_cast<uint64_t>(parts[i].spec.size()));
    });
    Parts flat;
    Strings specs;
    for (const size_t i : members) {
      const Part wide = CastPart(op_, parts[i], ExchangedDType(parts[i].dtype()));
      flat.push_back(op_.Reshape(wide, {wide.spec.size()}));
      specs.push_back(StrCat(parts[i].spec));
    }
    const Part whole = Combine(flat.size() == 1 ? flat[0] : op_.Concat(flat, 0),
                               StrCat("Allreduce (", name_, ") of ", Join(specs, ", ")));
    int64_t begin = 0;
    for (const size_t i : members) {
      const TensorSpec& spec = parts[i].spec;
      results[i] = Finish(op_.Reshape(op_.Slice(whole, 0, begin, spec.size()), spec.shape), spec);
      begin += spec.size();
    }
  }

  Part Combine(const Part& bucket, const std::string& description) {
    Part result = Exchange(op_, bucket, kind_, 0, description);
    if (kind_ == Kind::kSum || !kFloatTypes.contains(bucket.dtype())) return result;
    // Neither library's maximum passes NaN on.
    const Part is_nan = op_.Compute(
        {bucket}, [](const Exprs& in) { return Cast(!(Abs(in[0]) >= 0), DType::kInt32); });
    return op_.Compute({result, Exchange(op_, is_nan, Kind::kMax, 0, description)},
                       [](const Exprs& in) {
                         return Where(in[1] > 0, std::numeric_limits<double>::quiet_NaN(), in[0]);
                       });
  }

  // For each tensor apart, so that it fuses with the tensor's update.
  Part Finish(const Part& part, const TensorSpec& spec) {
    const int ranks = World::Join().size();
    if (name_ != "mean" || ranks == 1) return CastPart(op_, part, spec.dtype);
    return op_.Compute({part}, [&](const Exprs& in) { return Cast(in[0] / ranks, spec.dtype); });
  }

  Composer& op_;
  std::string name_;
  Kind kind_ = Kind::kSum;
};

Parts Allreduce(Composer& op) {
  const Parts parts = Tensors(op);
  if (!HasCommonWorld(op) || parts.size() == 1) return Reducer(op).Reduce(parts);
  // In Caffe2's form they are replicas of one tensor.
  Require(op.arg<std::string>("reduce") == "sum",
          "with a common world, several tensors are summed");
  Parts results(parts.size(), Reducer(op).Reduce({op.Add("Sum", parts)})[0]);
  return results;
}

Parts Broadcast(Composer& op) {
  const int root = op.arg<int>("root");
  Require(root >= 0 && root < World::Join().size(), "`root` is ", root, ", but the job has ",
          Counted(World::Join().size(), "rank"), ", numbered from 0");
  const auto broadcast = [&](const Part& part) {
    return Exchange(op, part, Kind::kBroadcast, root,
                    StrCat("Broadcast from rank ", root, " of ", DescribeFully(part.spec)));
  };
  Parts parts = Tensors(op);
  if (HasCommonWorld(op)) {
    std::ranges::fill(parts, broadcast(parts[0]));
  } else {
    std::ranges::transform(parts, parts.begin(), broadcast);
  }
  return parts;
}

Parts Allgather(Composer& op) {
  Parts parts = Tensors(op);
  for (Part& part : parts) {
    part = Exchange(op, part, Kind::kGather, 0, "Allgather of " + DescribeFully(part.spec));
  }
  return parts;
}

void Allgatherv(DynamicCall& call) {
  const Tensor& x = call.input_tensor(0);
  const TensorSpec row = WithRows(x.spec(), 1);
  const std::string place = "Allgatherv of rows of " + DescribeFully(row);
  const Ints rows = World::Join().Gather(place, RowsOf(x.spec()));
  std::vector<size_t> bytes;
  for (const int64_t count : rows) bytes.push_back(count * row.bytes());
  const Tensor y = call.AllocateOutput(0, WithRows(row, std::reduce(rows.begin(), rows.end())));
  World::Join().Gather(place, x.raw_data(), y.raw_data(), bytes);
}

// `doc` is for `type`; the name with "MPI" before it is Caffe2's.
void AddUnderBothNames(Registry& registry, const std::string& type, const std::string& doc,
                       Schema (*make)(Schema)) {
  for (const std::string& name : {type, "MPI" + type}) {
    registry.Add(make(Schema(name)
                          .Doc(name == type ? doc : "Caffe2's other name for " + type + ".")
                          .InputList("X", kAllTypes, "A common world may come first.")
                          .OutputList("Y", "One for each tensor.")
                          .IgnoredArgs({"gpu_direct", "status_blob"})));
  }
}

}  // namespace

DOPPIO_OPERATORS(collectives, registry) {
  AddUnderBothNames(
      registry, "Allreduce",
      "Combines each tensor over all ranks, element by element. Halves are summed in float32. "
      "After a common world, several tensors are replicas of one, and are summed together too.",
      [](Schema schema) {
        return schema.Arg("reduce", std::string("sum"), "Or mean, max or min.")
            .Arg("bucket_bytes", 8 << 20,
                 "Tensors travel together, in order, until they fill a bucket of this size.")
            .Composite(Allreduce);
      });
  AddUnderBothNames(
      registry, "Broadcast",
      "Gives every rank the root's tensors. Each rank's inputs must have the root's dtypes and "
      "shapes. After a common world, all outputs get the root's first tensor.",
      [](Schema schema) {
        return schema.Arg("root", 0, "The rank that sends.").Composite(Broadcast);
      });
  AddUnderBothNames(registry, "Allgather",
                    "Joins all ranks' tensors along dimension 0, in the order of the ranks. They "
                    "must have one shape; a scalar counts as one row.",
                    [](Schema schema) { return schema.Composite(Allgather); });
  registry.Add(Schema("Allgatherv")
                   .Doc("Allgather, where the ranks may have different numbers of rows. It goes "
                        "through the host.")
                   .Input("X")
                   .Output("Y")
                   .Dynamic()
                   .HasEffect()
                   .RunsOn(DeviceType::kCpu));
  registry.AddDynamicKernel("Allgatherv", DeviceType::kCpu, Allgatherv);
}

}  // namespace doppio
