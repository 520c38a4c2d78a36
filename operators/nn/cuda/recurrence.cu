// One cooperative kernel takes all the steps. A warp sums one unit's gates for a few rows of the
// batch, and the whole grid meets after each step.

#include <cooperative_groups.h>

#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/nn/cuda/device.cuh"
#include "doppio/operators/nn/recurrence.h"

namespace doppio::cuda {
namespace {

constexpr int kWarpLanes = 32;
constexpr int kRowsAWarp = 4;

template <class T>
struct DeviceMath {
  __device__ static T Exp(T x) { return exp(x); }
  __device__ static T Tanh(T x) { return tanh(x); }
  __device__ static T Where(bool is, T a, T b) { return is ? a : b; }
};

template <class T>
struct Sequences {
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  const T* products;
  const T* filter;
  const T* reset_filter;
  const T* bias;
  const T* peepholes;
  const T* first_hidden;  // These three may be null.
  const T* first_cell;
  const int64_t* lengths;
  T* y;
  T* last_hidden;
  T* cell;
  T* scratch;  // Another hidden state, and then for a GRU the reset one and its update gate's sums.
};

// Lane i gets the sums of the state's row `first_row` + i with the filter's rows for this unit.
template <int kGates, class T>
__device__ void SumGates(const Sequences<T>& s, const T* filter, const T* state, int64_t first_row,
                         int64_t unit, T* sums) {
  const int lane = threadIdx.x % kWarpLanes;
  T parts[kRowsAWarp][kGates] = {};
#pragma unroll 4
  for (int64_t k = lane; k < s.hidden; k += kWarpLanes) {
    T weights[kGates];
#pragma unroll
    for (int g = 0; g < kGates; ++g)
      weights[g] = __ldg(filter + (g * s.hidden + unit) * s.hidden + k);
#pragma unroll
    for (int row = 0; row < kRowsAWarp; ++row) {
      const T value = state[std::min(first_row + row, s.batch - 1) * s.hidden + k];
#pragma unroll
      for (int g = 0; g < kGates; ++g) parts[row][g] = fma(value, weights[g], parts[row][g]);
    }
  }
#pragma unroll
  for (int row = 0; row < kRowsAWarp; ++row) {
#pragma unroll
    for (int g = 0; g < kGates; ++g) {
      for (int distance = kWarpLanes / 2; distance > 0; distance /= 2)
        parts[row][g] += __shfl_xor_sync(~0U, parts[row][g], distance);
      if (lane == row) sums[g] = parts[row][g];
    }
  }
}

// Calls `finish(row, unit, sums)` for each unit of each row.
template <int kGates, class T, class Finish>
__device__ void ForEachUnit(const Sequences<T>& s, const T* filter, const T* state, Finish finish) {
  const int64_t items = (s.batch + kRowsAWarp - 1) / kRowsAWarp * s.hidden;
  const int lane = threadIdx.x % kWarpLanes;
  for (int64_t item = ThreadNumber() / kWarpLanes; item < items;
       item += int64_t{gridDim.x} * kBlockThreads / kWarpLanes) {
    const int64_t first_row = item / s.hidden * kRowsAWarp;
    T sums[kGates] = {};
    SumGates<kGates>(s, filter, state, first_row, item % s.hidden, sums);
    if (lane < kRowsAWarp && first_row + lane < s.batch)
      finish(first_row + lane, item % s.hidden, sums);
  }
}

// With two gates, it is a GRU that resets first.
template <class T, int kGates>
__global__ void __launch_bounds__(kBlockThreads) Recur(Cell cell, Sequences<T> s) {
  using Math = DeviceMath<T>;
  constexpr int kAllGates = kGates == 2 ? 3 : kGates;
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const int64_t size = s.batch * s.hidden;
  T* const reset = s.scratch + size;
  T* const update_sums = reset + size;
  T* hidden = s.steps % 2 == 0 ? s.last_hidden : s.scratch;
  T* next = s.steps % 2 == 0 ? s.scratch : s.last_hidden;
  for (int64_t i = ThreadNumber(); i < size; i += int64_t{gridDim.x} * kBlockThreads) {
    hidden[i] = s.first_hidden != nullptr ? s.first_hidden[i] : 0;
    s.cell[i] = s.first_cell != nullptr ? s.first_cell[i] : 0;
  }
  for (int64_t turn = 0; turn < s.steps; ++turn) {
    const int64_t step = cell.is_reverse ? s.steps - 1 - turn : turn;
    const auto load = [&](int64_t row, int64_t unit) {
      Cell::Unit<T> u = {};
      const T* x = s.products + (step * s.batch + row) * kAllGates * s.hidden + unit;
#pragma unroll
      for (int g = 0; g < kAllGates; ++g) {
        u.x[g] = x[g * s.hidden];
        u.r[g] = s.bias[g * s.hidden + unit];
        if (g < 3 && cell.has_peepholes) u.peepholes[g] = s.peepholes[g * s.hidden + unit];
      }
      u.hidden = hidden[row * s.hidden + unit];
      u.cell = s.cell[row * s.hidden + unit];
      return u;
    };
    const auto advance = [&](int64_t row, int64_t unit, const Cell::Unit<T>& u) {
      const std::array<T, 2> after = cell.Advance<Math>(u);
      const bool goes_on = s.lengths == nullptr || s.lengths[row] > step;
      const int64_t at = row * s.hidden + unit;
      s.y[step * size + at] = goes_on ? after[0] : 0;
      next[at] = goes_on ? after[0] : u.hidden;
      if (goes_on) s.cell[at] = after[1];
    };
    grid.sync();
    ForEachUnit<kGates>(s, s.filter, hidden, [&](int64_t row, int64_t unit, const T* sums) {
      Cell::Unit<T> u = load(row, unit);
#pragma unroll
      for (int g = 0; g < kGates; ++g) u.r[g] += sums[g];
      if (kGates != 2) return advance(row, unit, u);
      reset[row * s.hidden + unit] = cell.Reset<Math>(u);
      update_sums[row * s.hidden + unit] = u.r[0];
    });
    if constexpr (kGates == 2) {
      grid.sync();
      ForEachUnit<1>(s, s.reset_filter, reset, [&](int64_t row, int64_t unit, const T* sums) {
        Cell::Unit<T> u = load(row, unit);
        u.r[0] = update_sums[row * s.hidden + unit];
        u.r[2] += sums[0];
        advance(row, unit, u);
      });
    }
    T* const old = hidden;
    hidden = next;
    next = old;
  }
}

template <class T>
Kernel PrepareRecurrenceOf(KernelSetup& setup) {
  const Cell cell(setup);
  const Shape shape = setup.output(0).shape;
  const std::array kernels = {Recur<T, 1>, Recur<T, 2>, Recur<T, 3>, Recur<T, 4>};
  const auto* kernel =
      reinterpret_cast<const void*>(kernels[cell.resets_first ? 1 : cell.gates - 1]);
  int multiprocessors = 0;
  int blocks_each = 0;
  Check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, CurrentGpu()),
        "query the GPU");
  Check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel, kBlockThreads, 0),
        "query the GPU");
  const unsigned blocks =
      std::min<int64_t>(BlocksFor(DivideUp(shape[1], kRowsAWarp) * shape[2] * kWarpLanes),
                        int64_t{multiprocessors} * blocks_each);
  std::array<bool, kSequenceLengths + 1> is_given{};
  for (size_t i = 0; i < is_given.size(); ++i) is_given[i] = setup.input(i).rank() > 0;
  setup.ReserveScratch(3 * setup.output(1).bytes());
  return [=](const KernelCall& call) {
    const auto input = [&](RecurrenceInput i) { return is_given[i] ? call.input<T>(i) : nullptr; };
    Sequences<T> sequences = {
        shape[0],
        shape[1],
        shape[2],
        input(kProducts),
        input(kRecurrentFilter),
        input(kResetFilter),
        input(kRecurrentBias),
        input(kPeepholeWeights),
        input(kFirstHidden),
        input(kFirstCell),
        is_given[kSequenceLengths] ? call.input<int64_t>(kSequenceLengths) : nullptr,
        call.output<T>(0),
        call.output<T>(1),
        call.output<T>(2),
        static_cast<T*>(call.scratch)};
    Cell own = cell;
    std::array<void*, 2> arguments = {&own, &sequences};
    Check(cudaLaunchCooperativeKernel(kernel, blocks, kBlockThreads, arguments.data(), 0,
                                      call.stream),
          "launch a recurrent layer");
  };
}

}  // namespace

Kernel PrepareRecurrence(KernelSetup& setup) {
  return setup.output(0).dtype == DType::kFloat64 ? PrepareRecurrenceOf<double>(setup)
                                                  : PrepareRecurrenceOf<float>(setup);
}

}  // namespace doppio::cuda
