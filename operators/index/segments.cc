// Sums of runs of rows, and embedding bags.

#include "doppio/operators/index/segments.h"

#include <algorithm>
#include <array>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/index/segments.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/common/partial_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Sums a strip of columns at a time, in registers. Halves are stored as uint16_t.
template <DType kDType, class T, class Sum>
class SegmentSummer {
 public:
  static void Run(const SegmentProblem& problem, const KernelCall& call, int64_t begin,
                  int64_t end) {
    SegmentSummer summer(problem, call);
    for (int64_t segment = begin; segment < end; ++segment) summer.SumSegment(segment);
    if (summer.has_fault_) ReportFault(call, problem.fault);
  }

 private:
  using D = hn::ScalableTag<Sum>;
  using Vector = hn::Vec<D>;
  static constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(D()));
  static constexpr int kWideStrip = 4;  // Vectors.
  static constexpr int64_t kLongestRun = 128;
  static constexpr int64_t kTermsAhead = 16;

  SegmentSummer(const SegmentProblem& problem, const KernelCall& call)
      : problem_(problem), in_(problem, call) {}

  void SumSegment(int64_t segment) {
    int64_t column = 0;
    for (; column + kWideStrip * kLanes <= problem_.columns; column += kWideStrip * kLanes) {
      WriteStrip<kWideStrip>(segment, column, kLanes);
    }
    for (; column < problem_.columns; column += kLanes) {
      WriteStrip<1>(segment, column, std::min(kLanes, problem_.columns - column));
    }
  }

  template <int kVectors>
  void WriteStrip(int64_t segment, int64_t column, int64_t lanes) {
    const int64_t begin = in_.offsets[segment];
    const int64_t end = in_.offsets[segment + 1];
    Sum* to = in_.sums + segment * problem_.columns + column;
    for (Vector sum : SumStrip<kVectors>(begin, end, column, lanes)) {
      if constexpr (std::is_floating_point_v<Sum>) {
        if (problem_.averages && end > begin) sum = sum / Splat(sum, static_cast<Sum>(end - begin));
      }
      lanes == kLanes ? hn::StoreU(sum, D(), to) : StoreFirst(sum, D(), to, lanes);
      to += kLanes;
    }
  }

  template <int kVectors>
  std::array<Vector, kVectors> SumStrip(int64_t begin, int64_t end, int64_t column, int64_t lanes) {
    if (end - begin > kLongestRun) {
      const int64_t middle = begin + (end - begin) / 2;
      auto first = SumStrip<kVectors>(begin, middle, column, lanes);
      const auto second = SumStrip<kVectors>(middle, end, column, lanes);
      for (int v = 0; v < kVectors; ++v) first[v] += second[v];
      return first;
    }
    std::array<Vector, kVectors> sums;
    for (Vector& sum : sums) sum = hn::Zero(D());
    for (int64_t term = begin; term < end; ++term) {
      if (term + kTermsAhead < problem_.terms) Prefetch<kVectors>(term + kTermsAhead, column);
      const int64_t row = in_.RowOf(term);
      if (!IsRow(row)) {
        has_fault_ = true;
        continue;
      }
      const T* from = in_.data + row * problem_.columns + column;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        sums[v] += Weighted(Load(from + v * kLanes, kVectors > 1 ? kLanes : lanes), term);
      }
    }
    return sums;
  }

  HWY_INLINE bool IsRow(int64_t row) const { return 0 <= row && row < problem_.rows; }

  template <int kVectors>
  HWY_INLINE void Prefetch(int64_t term, int64_t column) const {
    constexpr int64_t kPerLine = 64 / sizeof(T);
    const int64_t row = in_.RowOf(term);
    if (!IsRow(row)) return;
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kVectors * kLanes; i += kPerLine) {
      __builtin_prefetch(in_.data + row * problem_.columns + column + i);
    }
  }

  static HWY_INLINE Vector Load(const T* from, int64_t lanes) {
    const hn::Rebind<T, D> stored;
    const auto v = lanes == kLanes ? hn::LoadU(stored, from) : LoadFirst(stored, from, lanes);
    if constexpr (std::is_same_v<T, Sum>) {
      return v;
    } else {
      return HalfToFloat<kDType>(v);
    }
  }

  HWY_INLINE Vector Weighted(Vector v, int64_t term) const {
    if constexpr (std::is_floating_point_v<Sum>) {
      if (in_.weights != nullptr) return v * Splat(v, in_.weights[term]);
    }
    return v;
  }

  SegmentProblem problem_;
  SegmentOperands<T, Sum> in_;
  bool has_fault_ = false;
};

}  // namespace

auto TargetSummer(DType dtype) {
  using enum DType;
  switch (dtype) {
    case kFloat16: return &SegmentSummer<kFloat16, uint16_t, float>::Run;
    case kBFloat16: return &SegmentSummer<kBFloat16, uint16_t, float>::Run;
    case kFloat32: return &SegmentSummer<kFloat32, float, float>::Run;
    case kFloat64: return &SegmentSummer<kFloat64, double, double>::Run;
    default: return &SegmentSummer<kInt64, uint64_t, uint64_t>::Run;
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

Kernel PrepareSumSegments(KernelSetup& setup) {
  const SegmentProblem problem(setup);
  const int threads =
      ThreadsForElements((problem.terms + problem.segments) * problem.columns, setup);
  return [=, sum = DOPPIO_DISPATCH(TargetSummer)(setup.input(0).dtype)](const KernelCall& call) {
    Share(threads, problem.segments,
          [&](int, int64_t begin, int64_t end) { sum(problem, call, begin, end); });
  };
}

}  // namespace
}  // namespace cpu

namespace {

Part VectorInput(Composer& op, int index, const char* name) {
  Require(op.input(index).rank() == 1, "`", name, "` is ", op.input(index),
          ", and must be a vector");
  return op.input_part(index);
}

// The inputs are the data, perhaps weights, perhaps indices, and lengths.
Part SumSegments(Composer& op, bool averages) {
  Shape shape = op.input(0).shape;
  Require(!shape.empty(), "the data must have rank 1 or more");
  const int last = op.num_inputs() - 1;
  Part data = op.Reshape(op.input_part(0), {shape[0], SizeFrom(shape, 1)});
  if (kIntegerTypes.contains(data.dtype())) data = CastPart(op, data, DType::kInt64);

  const int64_t terms = last == 1 ? shape[0] : op.input(last - 1).size();
  const std::string cause = StrCat("the lengths must add up to the ", terms,
                                   last == 1 ? " rows" : " indices", ", and none may be negative");
  const Part lengths = VectorInput(op, last, "lengths");
  Require(lengths.spec.size() > 0 || terms == 0, cause);
  Parts inputs = {data, op.Add("_Offsets", {lengths}, {{"highest", terms}, {"cause", cause}})};
  if (last > 1) inputs.push_back(VectorInput(op, last - 1, "indices"));
  if (last > 2) {
    Require(op.input(1).size() == terms, "there are ", op.input(1).size(), " weights for ", terms,
            " indices");
    inputs.push_back(CastPart(op, VectorInput(op, 1, "weights"), Widened(data.dtype())));
  }
  shape[0] = lengths.spec.size();
  return op.Reshape(op.Add("_SumSegments", inputs, {{"average", averages}}), shape);
}

// `name` is Sum, Mean or WeightedSum.
void SegmentsBackward(Backward& b, const std::string& name) {
  const int last = b.num_inputs() - 1;
  Strings inputs = {b.output_gradient(0), b.input(last), b.input(last - 1)};
  const std::string type = "LengthsIndicesInGradient" + name;
  if (last == 1) return b.Add(type + "Gradient", inputs, {b.input_gradient(0)});
  Strings outputs = {b.Temporary()};
  const bool wants_weights = last == 3 && b.wants(1);
  if (last == 3) inputs.insert(inputs.begin(), b.input(1));
  if (wants_weights) {
    inputs.insert(inputs.end() - 1, b.input(0));
    outputs.push_back(b.input_gradient(1));
  }
  b.Add("Sparse" + type + (wants_weights ? "WithMainInputGradient" : "Gradient"), inputs, outputs);
  b.SetSparseGradient(0, b.input(last - 1), outputs[0]);
}

constexpr const char* kLengthsDoc = "How many terms each row of Y takes. They must use up all.";

Schema OverRows(std::string type, const std::string& what, DTypeSet dtypes, bool averages) {
  return Schema(std::move(type))
      .Doc(StrCat("The ", what, " of each run of rows, or 0 of an empty run."))
      .Input("data", dtypes)
      .Input("lengths", kIndexTypes, kLengthsDoc)
      .Output("Y")
      .Composite([averages](Composer& op) {
        return Parts{CastPart(op, SumSegments(op, averages), op.input(0).dtype)};
      })
      .Gradient([averages](Backward& b) { SegmentsBackward(b, averages ? "Mean" : "Sum"); });
}

Schema OverIndices(std::string type, const std::string& what, bool has_weights, bool averages) {
  Schema schema(std::move(type));
  schema.Input("data", kFloatTypes);
  if (has_weights) schema.Input("weights", kFloatTypes, "One for each index.");
  return schema
      .Doc(StrCat("The ", what, " of the rows that each run of indices names, or 0 of none."))
      .Input("indices", kIndexTypes, "One that is out of range is an error.")
      .Input("lengths", kIndexTypes, kLengthsDoc)
      .Output("Y", "float32 if the data are halves.")
      .IgnoredArgs({"grad_on_weights"})
      .Composite([averages](Composer& op) { return Parts{SumSegments(op, averages)}; })
      .Gradient([=](Backward& b) {
        SegmentsBackward(b, has_weights ? "WeightedSum" : averages ? "Mean" : "Sum");
      });
}

std::vector<TensorSpec> SumsSpec(const OpContext& op) {
  return {{Widened(op.input(0).dtype), {op.input(1).size() - 1, op.input(0).shape.at(1)}}};
}

}  // namespace

DOPPIO_OPERATORS(segments, registry) {
  registry.Add(OverRows("LengthsSum", "sum", kNumberTypes, false));
  registry.Add(OverRows("LengthsMean", "mean", kFloatTypes, true));
  registry.Add(OverIndices("SparseLengthsSum", "sum", false, false));
  registry.Add(OverIndices("SparseLengthsMean", "mean", false, true));
  registry.Add(OverIndices("SparseLengthsWeightedSum", "weighted sum", true, false));
  registry.Add(Schema("_SumSegments")
                   .Doc("Sums runs of the rows of a matrix.")
                   .MayFail()
                   .Input("data", kFloatTypes | DTypeSet{DType::kInt64})
                   .Input("offsets", {DType::kInt64}, "From _Offsets.")
                   .OptionalInput("indices", kIndexTypes)
                   .OptionalInput("weights", kFloatTypes, "In the dtype of Y.")
                   .Output("Y")
                   .Arg("average", false, "Divide by the length.")
                   .Shapes(SumsSpec));
  registry.AddKernel("_SumSegments", DeviceType::kCpu, cpu::PrepareSumSegments);
}

}  // namespace doppio
#endif
