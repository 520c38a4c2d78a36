// The CPU's kernels for row_updates.h.

#include "doppio/operators/index/row_updates.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/cpu_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/index/row_updates.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/common/partial_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Calls `update(column, lanes)` for each vector of a row.
template <class T, class Update>
HWY_INLINE void AlongRow(int64_t columns, Update update) {
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) update(column, kLanes);
  if (column < columns) update(column, columns - column);
}

template <class T>
void ScaleRow(const RowUpdateProblem& problem, const KernelCall& call, int64_t row,
              int64_t /*term*/) {
  const hn::ScalableTag<T> d;
  const T keep = *call.input<T>(3);
  if (keep == 1) return;
  T* to = call.output<T>(0) + row * problem.columns;
  AlongRow<T>(problem.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
    StoreFirst(LoadFirst(d, to + i, lanes) * hn::Set(d, keep), d, to + i, lanes);
  });
}

template <class T>
void AddRow(const RowUpdateProblem& problem, const KernelCall& call, int64_t row, int64_t term) {
  const hn::ScalableTag<T> d;
  const T* from = call.input<T>(2) + term * problem.columns;
  T* to = call.output<T>(0) + row * problem.columns;
  AlongRow<T>(problem.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
    StoreFirst(LoadFirst(d, to + i, lanes) + LoadFirst(d, from + i, lanes), d, to + i, lanes);
  });
}

template <class T>
void OptimizeRow(const RowUpdateProblem& problem, const KernelCall& call, int64_t row,
                 int64_t term) {
  const hn::ScalableTag<T> d;
  const T* gradients = call.input<T>(2) + term * problem.columns;
  T* steps = call.output<T>(1) + term * problem.columns;
  const auto row_of = [&](int output) { return call.output<T>(output) + row * problem.columns; };
  const auto one = hn::Set(d, 1);
  const auto rate = hn::Set(d, *call.input<T>(3));
  const auto a = hn::Set(d, problem.a);
  const auto b = hn::Set(d, problem.b);
  const auto epsilon = hn::Set(d, problem.epsilon);
  AlongRow<T>(problem.columns, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const auto w = LoadFirst(d, row_of(0) + i, lanes);
    auto g = LoadFirst(d, gradients + i, lanes);
    auto state = LoadFirst(d, row_of(2) + i, lanes);
    auto step = g;
    if (problem.rule == UpdateRule::kAdagrad) {
      g = g + a * w;
      state = state + g * g;
      step = rate / (hn::Sqrt(state) + epsilon) * g;
    } else if (problem.rule == UpdateRule::kAdam) {
      const auto square = LoadFirst(d, row_of(3) + i, lanes) * b + g * g * (one - b);
      StoreFirst(square, d, row_of(3) + i, lanes);
      state = state * a + g * (one - a);
      step = rate * state / (hn::Sqrt(square) + epsilon);
    } else {
      const auto kept = a * state;
      state = rate * g + kept;
      step = problem.rule == UpdateRule::kNesterov ? (one + a) * state - kept : state;
    }
    const bool adds = problem.rule == UpdateRule::kAdagrad || problem.rule == UpdateRule::kAdam;
    StoreFirst(adds ? w + step : w - step, d, row_of(0) + i, lanes);
    StoreFirst(step, d, steps + i, lanes);
    StoreFirst(state, d, row_of(2) + i, lanes);
  });
}

}  // namespace

auto TargetScaleRow(bool is_double) { return is_double ? &ScaleRow<double> : &ScaleRow<float>; }
auto TargetAddRow(bool is_double) { return is_double ? &AddRow<double> : &AddRow<float>; }
auto TargetOptimizeRow(bool is_double) {
  return is_double ? &OptimizeRow<double> : &OptimizeRow<float>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

using RowUpdate = void (*)(const RowUpdateProblem&, const KernelCall&, int64_t row, int64_t term);

void AssignRow(const RowUpdateProblem& problem, const KernelCall& call, int64_t row, int64_t term) {
  const size_t bytes = problem.table_bytes / problem.rows;
  std::memcpy(call.output<std::byte>(0) + row * bytes, call.input<std::byte>(2) + term * bytes,
              bytes);
}

// Each thread owns a range of rows and reads all the indices, so the order of updates is kept.
Kernel UpdateRows(KernelSetup& setup, std::vector<RowUpdate> passes) {
  const RowUpdateProblem problem(setup);
  const int threads = ThreadsForElements(problem.count * problem.columns, setup);
  return [=, passes = std::move(passes)](const KernelCall& call) {
    const Indices indices = {call.inputs[1], problem.has_wide_indices};
    const size_t row_bytes = problem.table_bytes / problem.rows;
    Share(threads, problem.rows, [&](int, int64_t begin, int64_t end) {
      problem.StartTables(call, [&](std::byte* to, const std::byte* from) {
        std::memcpy(to + begin * row_bytes, from + begin * row_bytes, (end - begin) * row_bytes);
      });
      for (const RowUpdate update : passes) {
        for (int64_t term = 0; term < problem.count; ++term) {
          const int64_t row = indices[term];
          if (begin <= row && row < end) update(problem, call, row, term);
        }
      }
    });
  };
}

bool IsDouble(const KernelSetup& setup) { return setup.input(0).dtype == DType::kFloat64; }

Kernel PrepareAddRows(KernelSetup& setup) {
  const RowUpdate add = DOPPIO_DISPATCH(TargetAddRow)(IsDouble(setup));
  if (setup.num_inputs() == 3) return UpdateRows(setup, {add});
  return UpdateRows(setup, {DOPPIO_DISPATCH(TargetScaleRow)(IsDouble(setup)), add});
}

}  // namespace
}  // namespace cpu

DOPPIO_OPERATORS(row_updates, registry) {
  constexpr DTypeSet kWide = {DType::kFloat32, DType::kFloat64};
  const auto updating = [](const char* type, DTypeSet dtypes) {
    return Schema(type)
        .Input("table", dtypes)
        .Input("indices", kIndexTypes)
        .Input("values", dtypes)
        .Output("new_table")
        .InPlace(0, 0)
        .Shapes([](const OpContext& op) {
          return std::vector{op.input(0), op.input(2), op.input(0), op.input(0)};
        });
  };
  registry.Add(updating("_AssignRows", kAllTypes));
  registry.AddKernel("_AssignRows", DeviceType::kCpu,
                     [](KernelSetup& setup) { return cpu::UpdateRows(setup, {cpu::AssignRow}); });
  registry.Add(updating("_AddRows", kWide).OptionalInput("keep", kWide).Gradient([](Backward& b) {
    Require(b.num_inputs() == 3, "a weighted update has no gradient");
    b.SetGradient(0, b.output_gradient(0));
    b.Add("Gather", {b.output_gradient(0), b.input(1)}, {b.input_gradient(2)}, {});
  }));
  registry.AddKernel("_AddRows", DeviceType::kCpu, cpu::PrepareAddRows);
  registry.Add(updating("_OptimizeRows", kWide)
                   .Input("rate", kWide)
                   .InputList("states", kWide)
                   .Output("steps")
                   .OutputList("new_states")
                   .InPlace(4, 2)
                   .InPlace(5, 3)
                   .RequiredArg("rule", {ArgumentKind::kInt}, "")
                   .Arg("a", 0.0F, "")
                   .Arg("b", 0.0F, "")
                   .Arg("epsilon", 0.0F, ""));
  registry.AddKernel("_OptimizeRows", DeviceType::kCpu, [](KernelSetup& setup) {
    using namespace cpu;
    return UpdateRows(setup, {DOPPIO_DISPATCH(TargetOptimizeRow)(IsDouble(setup))});
  });
}

}  // namespace doppio
#endif
