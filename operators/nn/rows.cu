// Softmax and LayerNorm. The threads that share a row hold it in registers, so it is read once.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/cuda_kernel.cuh"

namespace doppio {
namespace cuda {
namespace {

constexpr int kHeldElements = 16;  // By each thread.

// Elements that move in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  static constexpr int kSize = kCount;
  T elements[kCount];
};

// One thread's share of a row. What its registers cannot hold is read again at each use.
template <class P>
class Row {
 public:
  __device__ Row(const P* x, int64_t packs) : x_(x), packs_(packs) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (Place(i) < packs_) held_[i] = x_[Place(i)];
    }
  }

  // Combines `term(element)` over the whole row. The whole block must call it.
  template <class Combine, class Term>
  __device__ float Fold(float identity, Combine combine, Term term) const {
    const auto fold = [&](float total, const P pack) {
#pragma unroll
      for (int j = 0; j < P::kSize; ++j) {
        total = combine(total, term(static_cast<float>(pack.elements[j])));
      }
      return total;
    };
    float total = identity;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (Place(i) < packs_) total = fold(total, held_[i]);
    }
    // Short runs bound the error of a long sum.
    for (int64_t place = Place(kHeld); place < packs_;) {
      float run = identity;
      for (int i = 0; i < kRun && place < packs_; ++i, place += blockDim.x) {
        run = fold(run, x_[place]);
      }
      total = combine(total, run);
    }
    return AcrossRow(total, combine);
  }

  template <class Term>
  __device__ float Sum(Term term) const {
    return Fold(0.0F, [](float a, float b) { return a + b; }, term);
  }

  // Stores `map(pack, place)` at each place of `y`.
  template <class Map>
  __device__ void Write(P* y, Map map) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (Place(i) < packs_) y[Place(i)] = map(held_[i], Place(i));
    }
    for (int64_t place = Place(kHeld); place < packs_; place += blockDim.x) {
      y[place] = map(x_[place], place);
    }
  }

 private:
  static constexpr int kHeld = kHeldElements / P::kSize;
  static constexpr int kRun = 64;

  static __device__ int Place(int i) { return static_cast<int>(i * blockDim.x + threadIdx.x); }

  const P* x_;
  int64_t packs_;
  P held_[kHeld];
};

// Calls `function(row, is_real)`. Threads past the last row come too, since all join the shuffles.
template <class Function>
__device__ void ForEachRow(int64_t rows, Function function) {
  for (int64_t first = int64_t{blockIdx.x} * blockDim.y; first < rows;
       first += int64_t{gridDim.x} * blockDim.y) {
    const bool is_real = first + threadIdx.y < rows;
    function(is_real ? first + threadIdx.y : first, is_real);
  }
}

template <class P>
__global__ void __launch_bounds__(kLargestBlock)
    SoftmaxRows(const P* __restrict__ x, P* __restrict__ y, int64_t rows, int64_t packs) {
  ForEachRow(rows, [&](int64_t index, bool is_real) {
    const Row<P> row(x + index * packs, is_real ? packs : 0);
    // The maximum drops a NaN, which still reaches the sum.
    const float highest = row.Fold(
        -INFINITY, [](float a, float b) { return fmaxf(a, b); }, [](float v) { return v; });
    const float scale = 1 / row.Sum([&](float v) { return expf(v - highest); });
    row.Write(y + index * packs, [&](P pack, int64_t) {
#pragma unroll
      for (int j = 0; j < P::kSize; ++j) {
        pack.elements[j] = expf(static_cast<float>(pack.elements[j]) - highest) * scale;
      }
      return pack;
    });
  });
}

// `gamma` and `beta` may both be null.
template <class P>
__global__ void __launch_bounds__(kLargestBlock)
    LayerNormRows(const P* __restrict__ x, const P* __restrict__ gamma, const P* __restrict__ beta,
                  P* __restrict__ y, float* means, float* deviations, int64_t rows, int64_t packs,
                  float epsilon) {
  const auto count = static_cast<float>(packs * P::kSize);
  ForEachRow(rows, [&](int64_t index, bool is_real) {
    const Row<P> row(x + index * packs, is_real ? packs : 0);
    const float mean = row.Sum([](float v) { return v; }) / count;
    const float deviation =
        sqrtf(row.Sum([&](float v) { return (v - mean) * (v - mean); }) / count + epsilon);
    const float scale = 1 / deviation;
    row.Write(y + index * packs, [&](P pack, int64_t place) {
      const P gain = gamma != nullptr ? gamma[place] : pack;
      const P shift = gamma != nullptr ? beta[place] : pack;
#pragma unroll
      for (int j = 0; j < P::kSize; ++j) {
        const float unit = (static_cast<float>(pack.elements[j]) - mean) * scale;
        pack.elements[j] = gamma != nullptr ? fmaf(unit, static_cast<float>(gain.elements[j]),
                                                   static_cast<float>(shift.elements[j]))
                                            : unit;
      }
      return pack;
    });
    if (is_real && threadIdx.x == 0) {
      means[index] = mean;
      deviations[index] = deviation;
    }
  });
}

struct Launch {
  Launch(const TensorSpec& x, int pack_size) : rows(x.shape[0]), packs(x.shape[1] / pack_size) {
    // Enough neighbours to fill a memory transaction, even where fewer could hold the row.
    constexpr int kFewestThreads = 8;
    const unsigned across = std::max(ThreadsFor(DivideUp(x.shape[1], kHeldElements), kLargestBlock),
                                     ThreadsFor(packs, kFewestThreads));
    block = dim3(across, across > kWarp ? 1 : kBlock / across);
    grid = BlocksFor(rows, block.y);
  }

  int64_t rows;
  int64_t packs;
  dim3 block;
  unsigned grid;
};

template <class P>
struct Softmax {
  static Kernel Prepare(const KernelSetup& setup) {
    return [launch = Launch(setup.input(0), P::kSize)](const KernelCall& call) {
      SoftmaxRows<<<launch.grid, launch.block, 0, call.stream>>>(
          call.input<P>(0), call.output<P>(0), launch.rows, launch.packs);
      CheckLaunch();
    };
  }
};

template <class P>
struct LayerNorm {
  static Kernel Prepare(const KernelSetup& setup) {
    return [launch = Launch(setup.input(0), P::kSize), is_affine = setup.num_inputs() == 3,
            epsilon = setup.arg<float>("epsilon")](const KernelCall& call) {
      LayerNormRows<P><<<launch.grid, launch.block, 0, call.stream>>>(
          call.input<P>(0), is_affine ? call.input<P>(1) : nullptr,
          is_affine ? call.input<P>(2) : nullptr, call.output<P>(0), call.output<float>(1),
          call.output<float>(2), launch.rows, launch.packs, epsilon);
      CheckLaunch();
    };
  }
};

template <template <class> class Operator, class T>
Kernel PrepareWidest(const KernelSetup& setup) {
  using Wide = Pack<T, sizeof(uint4) / sizeof(T)>;
  const bool fits = setup.alignment() >= sizeof(Wide) && setup.input(0).shape[1] % Wide::kSize == 0;
  return fits ? Operator<Wide>::Prepare(setup) : Operator<Pack<T, 1>>::Prepare(setup);
}

template <template <class> class Operator>
Kernel PrepareRows(KernelSetup& setup) {
  switch (setup.input(0).dtype) {
    case DType::kFloat16: return PrepareWidest<Operator, __half>(setup);
    case DType::kBFloat16: return PrepareWidest<Operator, __nv_bfloat16>(setup);
    default: return PrepareWidest<Operator, float>(setup);
  }
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(rows, registry) {
  registry.AddKernel("_SoftmaxRows", DeviceType::kCuda, cuda::PrepareRows<cuda::Softmax>);
  registry.AddKernel("_LayerNormRows", DeviceType::kCuda, cuda::PrepareRows<cuda::LayerNorm>);
}

}  // namespace doppio
