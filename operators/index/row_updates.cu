// A stable sort brings equal indices together. One thread then makes all the updates of an element
// in order, so no atomics are needed and the result is the CPU's.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/index/row_updates.h"

namespace doppio {
namespace cuda {
namespace {

// An index that is out of range gets the key `rows`.
__global__ void MakeKeys(RowUpdateProblem problem, Indices indices, uint64_t* keys,
                         uint64_t* terms) {
  for (int64_t i = FirstItem(); i < problem.count; i += ItemsPerGrid()) {
    const bool is_row = 0 <= indices[i] && indices[i] < problem.rows;
    keys[i] = is_row ? indices[i] : problem.rows;
    terms[i] = i;
  }
}

// The values for one element of the table, in order.
template <class T>
struct Updates {
  const T* values;
  const uint64_t* terms;
  int64_t count;
  int64_t columns;
  int64_t column;

  __device__ int64_t PlaceOf(int64_t i) const { return terms[i] * columns + column; }
  __device__ T operator[](int64_t i) const { return values[PlaceOf(i)]; }
};

template <class T>
struct Assign {
  Assign(const RowUpdateProblem& /*problem*/, const KernelCall& call)
      : table(static_cast<T*>(call.outputs[0])) {}
  __device__ void operator()(int64_t at, Updates<T> values) const {
    table[at] = values[values.count - 1];
  }
  T* table;
};

// The intrinsics keep nvcc from merging a product with a sum.
__device__ float Times(float a, float b) { return __fmul_rn(a, b); }
__device__ double Times(double a, double b) { return __dmul_rn(a, b); }

template <class T>
struct Add {
  Add(const RowUpdateProblem& problem, const KernelCall& call)
      : table(call.output<T>(0)), keep(problem.has_keep ? call.input<T>(3) : nullptr) {}
  __device__ void operator()(int64_t at, Updates<T> values) const {
    T sum = table[at];
    for (int64_t i = 0; keep != nullptr && i < values.count; ++i) sum = Times(sum, *keep);
#pragma unroll 4
    for (int64_t i = 0; i < values.count; ++i) sum += values[i];
    table[at] = sum;
  }
  T* table;
  const T* keep;
};

template <class T>
struct Optimize {
  Optimize(const RowUpdateProblem& problem, const KernelCall& call)
      : problem(problem),
        rate(call.input<T>(3)),
        table(call.output<T>(0)),
        steps(call.output<T>(1)),
        states(call.output<T>(2)),
        squares(call.output<T>(problem.outputs - 1)) {}

  __device__ void operator()(int64_t at, Updates<T> gradients) const {
    const bool adds = problem.rule == UpdateRule::kAdagrad || problem.rule == UpdateRule::kAdam;
    for (int64_t i = 0; i < gradients.count; ++i) {
      const T step = steps[gradients.PlaceOf(i)] = Step(at, gradients[i]);
      table[at] += adds ? step : -step;
    }
  }

  __device__ T Step(int64_t at, T g) const {
    const T a = problem.a;
    const T b = problem.b;
    T& state = states[at];
    if (problem.rule == UpdateRule::kAdagrad) {
      g += Times(a, table[at]);
      state += Times(g, g);
      return Times(*rate / (sqrt(state) + problem.epsilon), g);
    }
    if (problem.rule == UpdateRule::kAdam) {
      squares[at] = Times(squares[at], b) + Times(Times(g, g), 1 - b);
      state = Times(state, a) + Times(g, 1 - a);
      return Times(*rate, state) / (sqrt(squares[at]) + problem.epsilon);
    }
    const T kept = Times(a, state);
    state = Times(*rate, g) + kept;
    return problem.rule == UpdateRule::kNesterov ? Times(1 + a, state) - kept : state;
  }

  RowUpdateProblem problem;
  const T* rate;
  T* table;
  T* steps;
  T* states;
  T* squares;
};

// The grid's x and the block's y run over the sorted terms; the block's x, over the columns.
template <class T, class Update>
__global__ void UpdateRuns(int64_t rows, int64_t columns, int64_t count, const uint64_t* keys,
                           const uint64_t* terms, const T* values, Update update) {
  for (int64_t first = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; first < count;
       first += int64_t{gridDim.x} * blockDim.y) {
    const auto row = static_cast<int64_t>(keys[first]);
    if (row == rows || (first > 0 && keys[first - 1] == keys[first])) continue;
    int64_t end = first + 1;
    while (end < count && keys[end] == keys[first]) ++end;
    for (int64_t column = int64_t{blockIdx.y} * blockDim.x + threadIdx.x; column < columns;
         column += int64_t{gridDim.y} * blockDim.x) {
      update(row * columns + column, {values, terms + first, end - first, columns, column});
    }
  }
}

// `memory` holds the keys and the terms, each as given and sorted, and then the sort's own.
cudaError_t Sort(const RowUpdateProblem& problem, uint64_t* memory, size_t& bytes,
                 cudaStream_t stream) {
  const auto part = [&](int i) { return memory != nullptr ? memory + i * problem.count : nullptr; };
  return cub::DeviceRadixSort::SortPairs(
      part(4), bytes, part(0), part(2), part(1), part(3), problem.count, 0,
      std::bit_width(static_cast<uint64_t>(problem.rows)), stream);
}

template <template <class> class Update, class T>
Kernel UpdateRows(KernelSetup& setup) {
  constexpr unsigned kTallestGrid = 65535;
  const RowUpdateProblem problem(setup);
  size_t sort_bytes = 0;
  Check(Sort(problem, nullptr, sort_bytes, nullptr), "plan a sort");
  setup.ReserveScratch(4 * problem.count * sizeof(uint64_t) + sort_bytes);
  const unsigned across = ThreadsFor(problem.columns, kBlock);
  const dim3 block(across, kBlock / across);
  const dim3 grid(BlocksFor(problem.count, block.y),
                  std::min(BlocksFor(problem.columns, across), kTallestGrid));
  return [=](const KernelCall& call) {
    problem.StartTables(call, [&](void* to, const void* from) {
      Check(cudaMemcpyAsync(to, from, problem.table_bytes, cudaMemcpyDeviceToDevice, call.stream),
            "copy a table");
    });
    auto* memory = static_cast<uint64_t*>(call.scratch);
    MakeKeys<<<BlocksFor(problem.count, kBlock), kBlock, 0, call.stream>>>(
        problem, Indices{call.inputs[1], problem.has_wide_indices}, memory, memory + problem.count);
    size_t bytes = sort_bytes;
    Check(Sort(problem, memory, bytes, call.stream), "sort indices");
    UpdateRuns<<<grid, block, 0, call.stream>>>(
        problem.rows, problem.columns, problem.count, memory + 2 * problem.count,
        memory + 3 * problem.count, static_cast<const T*>(call.inputs[2]),
        Update<T>(problem, call));
    CheckLaunch();
  };
}

Kernel PrepareAssignRows(KernelSetup& setup) {
  switch (SizeOf(setup.input(0).dtype)) {
    case 1: return UpdateRows<Assign, uint8_t>(setup);
    case 2: return UpdateRows<Assign, uint16_t>(setup);
    case 4: return UpdateRows<Assign, uint32_t>(setup);
    default: return UpdateRows<Assign, uint64_t>(setup);
  }
}

template <template <class> class Update>
Kernel PrepareForFloats(KernelSetup& setup) {
  return setup.input(0).dtype == DType::kFloat64 ? UpdateRows<Update, double>(setup)
                                                 : UpdateRows<Update, float>(setup);
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(row_updates, registry) {
  registry.AddKernel("_AssignRows", DeviceType::kCuda, cuda::PrepareAssignRows);
  registry.AddKernel("_AddRows", DeviceType::kCuda, cuda::PrepareForFloats<cuda::Add>);
  registry.AddKernel("_OptimizeRows", DeviceType::kCuda, cuda::PrepareForFloats<cuda::Optimize>);
}

}  // namespace doppio
