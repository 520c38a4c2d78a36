// Decision trees. Several rows walk a tree together, with no branch on their values.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/threads.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

enum ForestInput : uint8_t { kSamples, kLinks, kRanges, kRoots, kLeafValues };

// A row of `links`.
struct TreeNode {
  int32_t feature;  // Of a leaf, the first target that it adds to.
  std::array<int32_t, 3> next;
};

// Whether every walk stays among the nodes and ends, and reads and adds where it may.
Kernel PrepareCheckForest(KernelSetup& setup) {
  const int32_t fault = setup.DeclareFault(
      "a tree names a node, a feature or a target that is not there, or a node that is not later "
      "than its parent");
  return [=, count = setup.input(0).shape[0], features = setup.arg<int64_t>("features"),
          first_targets = setup.arg<int64_t>("first_targets"),
          values = setup.arg<int64_t>("leaves")](const KernelCall& call) {
    const auto* nodes = call.input<TreeNode>(0);
    const int64_t branches = count - values;
    for (int64_t i = 0; i < count; ++i) {
      const auto is_sound = [&](int32_t next) {
        return i < branches ? i < next && next < count : next == i;
      };
      if (nodes[i].feature < 0 || nodes[i].feature >= (i < branches ? features : first_targets) ||
          !std::ranges::all_of(nodes[i].next, is_sound))
        cpu::ReportFault(call, fault);
    }
    std::copy_n(nodes, count, call.output<TreeNode>(0));
  };
}

template <class T>
class Forest {
 public:
  explicit Forest(KernelSetup& setup)
      : rows_(setup.input(kSamples).shape[0]),
        features_(setup.input(kSamples).shape[1]),
        trees_(setup.input(kRoots).size()),
        first_leaf_(
            static_cast<int32_t>(setup.input(kLinks).shape[0] - setup.input(kLeafValues).shape[0])),
        width_(setup.input(kLeafValues).shape[1]),
        targets_(setup.output(0).shape[1]),
        aggregate_(setup.arg<std::string>("aggregate")),
        threads_(cpu::ThreadsFor(64.0 * static_cast<double>(rows_ * trees_), setup)) {
    setup.ReserveScratch(cpu::BusyThreads(threads_, DivideUp(rows_, kBlockRows)) * kBlockRows *
                         targets_ * sizeof(double));
  }

  void operator()(const KernelCall& call) const {
    cpu::Share(threads_, DivideUp(rows_, kBlockRows), [&](int thread, int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        double* const totals = static_cast<double*>(call.scratch) + thread * kBlockRows * targets_;
        if (aggregate_ == "min") {
          RunBlock(call, block * kBlockRows, totals, NAN,
                   [](double a, double b) { return std::fmin(a, b); });
        } else if (aggregate_ == "max") {
          RunBlock(call, block * kBlockRows, totals, NAN,
                   [](double a, double b) { return std::fmax(a, b); });
        } else {
          RunBlock(call, block * kBlockRows, totals, 0, std::plus());
        }
      }
    });
  }

 private:
  static constexpr int64_t kBlockRows = 128;  // They pass through a tree while it is in the cache.
  static constexpr int kWalkers = 8;

  // Takes each walk from its node to a leaf.
  static void Walk(const TreeNode* nodes, const T* ranges, int32_t first_leaf,
                   const std::array<const T*, kWalkers>& rows, std::array<int32_t, kWalkers>& at) {
    for (int32_t earliest = std::ranges::min(at); earliest < first_leaf;) {
      earliest = first_leaf;
#pragma GCC unroll 8
      for (int i = 0; i < kWalkers; ++i) {
        const TreeNode& node = nodes[at[i]];
        const T x = rows[i][at[i] < first_leaf ? node.feature : 0];
        const T* const range = ranges + 2 * int64_t{at[i]};
        at[i] = node.next[static_cast<int>(range[0] <= x) * static_cast<int>(x <= range[1]) +
                          2 * static_cast<int>(std::isnan(x))];
        earliest = std::min(earliest, at[i]);
      }
    }
  }

  // The walkers take the pairs of a tree and a row in turn, so one row keeps them busy too.
  template <class Combine>
  void RunBlock(const KernelCall& call, int64_t first, double* totals, double start,
                const Combine& combine) const {
    const auto* nodes = call.input<TreeNode>(kLinks);
    const auto* roots = call.input<int64_t>(kRoots);
    const T* const values = call.input<T>(kLeafValues);
    const T* const x = call.input<T>(kSamples) + first * features_;
    const int64_t count = std::min(kBlockRows, rows_ - first);
    std::fill_n(totals, count * targets_, start);
    for (int64_t tree = 0, row = 0; tree < trees_;) {
      std::array<const T*, kWalkers> rows;
      std::array<int32_t, kWalkers> at;
      std::array<double*, kWalkers> sums;
      for (int i = 0; i < kWalkers; ++i) {
        rows[i] = x + row * features_;
        at[i] = tree < trees_ ? static_cast<int32_t>(roots[tree]) : first_leaf_;
        sums[i] = tree < trees_ ? totals + row * targets_ : nullptr;
        if (++row == count) row = 0, ++tree;
      }
      Walk(nodes, call.input<T>(kRanges), first_leaf_, rows, at);
      for (int i = 0; i < kWalkers && sums[i] != nullptr; ++i) {
        double* const to = sums[i] + nodes[at[i]].feature;
        for (int64_t k = 0; k < width_; ++k)
          to[k] = combine(to[k], values[(at[i] - first_leaf_) * width_ + k]);
      }
    }
    const double divisor = aggregate_ == "mean" ? static_cast<double>(trees_) : 1;
    std::transform(
        totals, totals + count * targets_, call.output<T>(0) + first * targets_, [&](double total) {
          return static_cast<T>(std::isnan(total) && std::isnan(start) ? 0 : total / divisor);
        });
  }

  int64_t rows_;
  int64_t features_;
  int64_t trees_;
  int32_t first_leaf_;
  int64_t width_;
  int64_t targets_;
  std::string aggregate_;
  int threads_;
};

Parts TreeEnsemble(Composer& op) {
  const Shape& links = op.input(kLinks).shape;
  const Shape& values = op.input(kLeafValues).shape;
  const int64_t targets = op.arg<int>("targets");
  Require(links.size() == 2 && links[1] == 4 && values.size() == 2 && 0 < values[0] &&
              values[0] <= links[0] && std::in_range<int32_t>(links[0]) &&
              op.input(kRanges).shape == Shape{links[0], 2} && values[1] <= targets,
          "the links must be [nodes, 4], the ranges [nodes, 2], and the values [leaves, at most "
          "`targets`]");
  const Strings aggregates = {"sum", "mean", "min", "max"};
  Require(std::ranges::count(aggregates, op.arg<std::string>("aggregate")) > 0,
          "`aggregate` must be sum, mean, min or max");
  const DType dtype =
      op.input(kSamples).dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64;
  Part x = CastPart(op, op.input_part(kSamples), dtype);
  if (x.rank() == 1) x = op.Reshape(x, {1, x.shape()[0]});
  Require(x.rank() == 2 && x.shape()[1] > 0, "X must be [rows, features]");
  const auto derived = [&](const std::function<Part()>& build) {
    return op.Derive([&] { return op.Contiguous(build()); });
  };
  // A float32 is in a range just if it is between the float32 numbers inside that.
  const auto inward = [&](const Exprs& in) {
    const Expr bound = Cast(in[0], DType::kFloat64);
    Expr near = Cast(bound, dtype);
    if (dtype == DType::kFloat64) return near;
    const Expr way = Cast(1 - 2 * Position({2}), DType::kFloat64);
    const Expr wide = Cast(near, DType::kFloat64);
    const Expr moved = wide + way * Max(Abs(wide) * (0x1p-24 + 0x1p-40), 0x1p-149);
    return Where(
        (bound - wide) * way > 0,
        Cast(Where(Abs(wide) > 0x1p128, -way * std::numeric_limits<float>::max(), moved), dtype),
        near);
  };
  const Arguments limits = {{"features", x.shape()[1]},
                            {"first_targets", targets - values[1] + 1},
                            {"leaves", values[0]}};
  return {op.Add(
      "_Forest",
      {x, derived([&] { return op.Add("_CheckForest", {op.input_part(kLinks)}, limits); }),
       derived([&] { return op.Compute({op.input_part(kRanges)}, inward); }), derived([&] {
         return CheckedRange(op, op.input_part(kRoots), links[0] - 1, "a root is not a node");
       }),
       derived([&] { return CastPart(op, op.input_part(kLeafValues), dtype); })},
      {{"targets", targets}, {"aggregate", op.argument("aggregate")}})};
}

// The second method of Wu, Lin and Weng (2004), with the rule for stopping that LIBSVM has.
void CoupleRow(const float* pairs, int64_t classes, double* scratch, float* result) {
  double* const q = scratch;
  double* const p = q + classes * classes;
  double* const pull = p + classes;
  std::fill_n(q, classes * classes, 0);
  std::fill_n(p, classes, 1 / static_cast<double>(classes));
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const double wins = *pairs++;
      q[i * classes + i] += (1 - wins) * (1 - wins);
      q[j * classes + j] += wins * wins;
      q[i * classes + j] = q[j * classes + i] = -wins * (1 - wins);
    }
  }
  const auto energy = [&] {
    for (int64_t i = 0; i < classes; ++i)
      pull[i] = std::inner_product(p, p + classes, q + i * classes, 0.0);
    return std::inner_product(p, p + classes, pull, 0.0);
  };
  for (int64_t round = 0; round < std::max<int64_t>(classes, 100); ++round) {
    double level = energy();
    if (std::all_of(pull, pull + classes, [&](double x) {
          return std::abs(x - level) < 0.005 / static_cast<double>(classes);
        }))
      break;
    for (int64_t i = 0; i < classes; ++i) {
      const double rise = (level - pull[i]) / q[i * classes + i];
      p[i] += rise;
      level =
          (level + rise * (rise * q[i * classes + i] + 2 * pull[i])) / ((1 + rise) * (1 + rise));
      for (int64_t j = 0; j < classes; ++j) {
        pull[j] = (pull[j] + rise * q[i * classes + j]) / (1 + rise);
        p[j] /= 1 + rise;
      }
    }
  }
  std::copy_n(p, classes, result);
}

Kernel PrepareCouplePairs(KernelSetup& setup) {
  const int64_t classes = setup.output(0).shape[1];
  setup.ReserveScratch((classes + 2) * classes * sizeof(double));
  return [classes, shape = setup.input(0).shape](const KernelCall& call) {
    for (int64_t row = 0; row < shape[0]; ++row)
      CoupleRow(call.input<float>(0) + row * shape[1], classes, static_cast<double*>(call.scratch),
                call.output<float>(0) + row * classes);
  };
}

Schema ForestSchema(std::string type) {
  return Schema(std::move(type))
      .Doc(
          "The sum over decision trees of the leaf that each row reaches. The branches come first "
          "among the nodes, each before its children, and then the leaves.")
      .Input("X", kNumberTypes, "[rows, features]")
      .Input("links", {DType::kInt32},
             "[nodes, 4]: the feature, and the next node if that is outside the range, inside it, "
             "or NaN. A leaf has its first target, and leads to itself.")
      .Input("ranges", kFloatTypes, "[nodes, 2]: the lowest and the highest value that is inside.")
      .Input("roots", kIntegerTypes, "[trees]")
      .Input("values", kFloatTypes,
             "[leaves, width]: for that many targets from the leaf's first on.")
      .Output("Y", "[rows, targets], as float32 if X is, else float64.")
      .Arg("targets", 1, "The number of results for a row.")
      .Arg("aggregate", "sum", "Or `mean`, `min` or `max`.");
}

}  // namespace

DOPPIO_OPERATORS(forest, registry) {
  registry.Add(ForestSchema("TreeEnsemble").Composite(TreeEnsemble).CpuOnly());
  registry.Add(ForestSchema("_Forest").Shapes([](const OpContext& op) {
    return std::vector{TensorSpec{op.input(kSamples).dtype,
                                  {op.input(kSamples).shape[0], op.arg<int64_t>("targets")}}};
  }));
  registry.AddKernel("_Forest", DeviceType::kCpu, [](KernelSetup& setup) {
    return setup.input(kSamples).dtype == DType::kFloat32 ? Kernel(Forest<float>(setup))
                                                          : Kernel(Forest<double>(setup));
  });
  Schema check("_CheckForest");
  for (const char* name : {"features", "first_targets", "leaves"})
    check.Arg(name, 0, "How many there are.");
  registry.Add(check.Doc("The links of a TreeEnsemble, if they are sound.")
                   .Input("links", {DType::kInt32})
                   .Output("Y")
                   .MayFail()
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("_CheckForest", DeviceType::kCpu, PrepareCheckForest);
  registry.Add(Schema("CouplePairs")
                   .Doc("The probabilities of classes that best fit those of each pair of them, as "
                        "an SVM has them.")
                   .Input("pairs", {DType::kFloat32},
                          "[rows, pairs]: that class 0 beats 1, 0 beats 2, and so on.")
                   .Output("Y", "[rows, classes]")
                   .Shapes([](const OpContext& op) {
                     const Shape& shape = op.input(0).shape;
                     Require(shape.size() == 2, "the input must be a matrix");
                     const auto classes =
                         static_cast<int64_t>(std::sqrt(2.0 * static_cast<double>(shape[1]))) + 1;
                     Require(classes * (classes - 1) == 2 * shape[1], "no number of classes has ",
                             shape[1], " pairs");
                     return std::vector{TensorSpec{DType::kFloat32, {shape[0], classes}}};
                   }));
  registry.AddKernel("CouplePairs", DeviceType::kCpu, PrepareCouplePairs);
}

}  // namespace doppio
