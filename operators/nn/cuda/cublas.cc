#include "doppio/operators/nn/cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <numeric>

#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/nn/cuda/kernels.h"
#include "doppio/operators/nn/cuda/library.h"

#define DOPPIO_CUBLAS(function, ...) \
  CheckCublas(DOPPIO_IMPORT(CublasLibrary(), function)(__VA_ARGS__), #function)

namespace doppio::cuda {
namespace {

constexpr int kMostAlgorithms = 6;

void* CublasLibrary() {
  static void* const library = OpenLibrary(StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
  return library;
}

void CheckCublas(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail(function, " failed with ", DOPPIO_IMPORT(CublasLibrary(), cublasLtGetStatusName)(status));
}

// One for each GPU, which all threads share.
cublasLtHandle_t Handle() {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[CurrentGpu()];
  if (handle == nullptr) DOPPIO_CUBLAS(cublasLtCreate, &handle);
  return handle;
}

cudaDataType CublasTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return CUDA_R_16F;
    case DType::kBFloat16: return CUDA_R_16BF;
    case DType::kFloat32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

// A product as cuBLASLt sees it. Its matrices are column-major, so it computes the transpose of Y
// as that of W times that of X. The descriptors live on the stack, and so cost no allocation.
class Gemm {
 public:
  Gemm(const Product& product, DType factor_dtype, const void* bias) : product_(product) {
    const DType dtype = product.arithmetic.dtype;
    Describe(w_, factor_dtype, product.k, product.n, product.w);
    Describe(x_, factor_dtype, product.m, product.k, product.x);
    Describe(y_, dtype, product.m, product.n, product.y);
    Matrices residual = product.y;
    if (product.epilogue.has_residual()) residual.pitch = product.epilogue.residual_pitch;
    Describe(residual_, dtype, product.m, product.n, residual);
    DescribeOperation(factor_dtype, bias);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> Suggestions(cublasLtHandle_t handle) {
    cublasLtMatmulPreferenceOpaque_t preference;
    DOPPIO_CUBLAS(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatmulPreferenceSetAttribute, &preference, name, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    // The other schemes round partial sums to the dtype of Y.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, static_cast<uint32_t>(product_.arithmetic.alignment));
    }
    std::vector<cublasLtMatmulHeuristicResult_t> results(kMostAlgorithms);
    int count = 0;
    const cublasStatus_t status = DOPPIO_IMPORT(CublasLibrary(), cublasLtMatmulAlgoGetHeuristic)(
        handle, &operation_, &w_, &x_, &residual_, &y_, &preference, kMostAlgorithms,
        results.data(), &count);
    results.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    std::erase_if(results,
                  [](const auto& result) { return result.state != CUBLAS_STATUS_SUCCESS; });
    return results;
  }

  void Run(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& choice,
           const Operands& operands) {
    const bool adds = product_.epilogue.has_residual();
    const auto run = [&](auto alpha) {
      const decltype(alpha) beta = adds ? 1 : 0;
      DOPPIO_CUBLAS(cublasLtMatmul, handle, &operation_, &alpha, operands.w, &w_, operands.x, &x_,
                    &beta, adds ? operands.residual : operands.y, &residual_, operands.y, &y_,
                    &choice.algo, operands.scratch, choice.workspaceSize, operands.stream);
    };
    product_.arithmetic.dtype == DType::kFloat64 ? run(1.0) : run(1.0F);
  }

 private:
  void Describe(cublasLtMatrixLayoutOpaque_t& layout, DType dtype, int64_t rows, int64_t columns,
                const Matrices& matrices) const {
    if (!matrices.column_major) std::swap(rows, columns);
    DOPPIO_CUBLAS(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, CublasTypeOf(dtype),
                  rows, columns, matrices.pitch);
    if (product_.batch == 1) return;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatrixLayoutSetAttribute, &layout, name, &value, sizeof value);
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product_.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  }

  void DescribeOperation(DType factor_dtype, const void* bias) {
    const bool is_double = factor_dtype == DType::kFloat64;
    const bool is_tf32 =
        factor_dtype == DType::kFloat32 && product_.arithmetic.precision != Precision::kFp32;
    const cublasComputeType_t single = is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    DOPPIO_CUBLAS(cublasLtMatmulDescInit_internal, &operation_, sizeof operation_,
                  is_double ? CUBLAS_COMPUTE_64F : single, is_double ? CUDA_R_64F : CUDA_R_32F);
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatmulDescSetAttribute, &operation_, name, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, product_.w.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product_.x.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (!product_.epilogue.bias) return;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        product_.epilogue.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (product_.batch > 1) set(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, product_.y.batch_stride);
  }

  const Product& product_;
  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t w_;
  cublasLtMatrixLayoutOpaque_t x_;
  cublasLtMatrixLayoutOpaque_t residual_;
  cublasLtMatrixLayoutOpaque_t y_;
};

// X and W have `factor_dtype`.
Candidates Algorithms(Product product, DType factor_dtype) {
  if (std::max({product.batch, product.m, product.n, product.k}) > INT32_MAX) return {};
  int64_t& alignment = product.arithmetic.alignment;
  for (const Matrices& matrices : {product.x, product.w, product.y}) {
    if (product.batch > 1)
      alignment = std::gcd(alignment, Bytes(factor_dtype, matrices.batch_stride));
  }
  cublasLtHandle_t handle = Handle();
  const size_t version = DOPPIO_IMPORT(CublasLibrary(), cublasLtGetVersion)();
  // The heuristic reads nothing of the bias but how its address is aligned.
  const auto* bias = std::bit_cast<const void*>(alignment);
  Candidates candidates;
  for (const auto& choice : Gemm(product, factor_dtype, bias).Suggestions(handle)) {
    const auto run = [=](const Operands& operands) {
      Gemm(product, factor_dtype, operands.bias).Run(handle, choice, operands);
    };
    candidates.push_back({StrCat(version, " #", candidates.size()),
                          [=] { return Method{static_cast<int64_t>(choice.workspaceSize), run}; }});
  }
  return candidates;
}

// Rounds X and W to a half dtype first. The sums and Y stay float32.
Candidates NarrowedAlgorithms(const Product& product, DType half) {
  const int64_t x_bytes = AlignScratch(Bytes(half, product.x_extent()));
  const int64_t w_bytes = AlignScratch(Bytes(half, product.w_extent()));
  return Wrap(Algorithms(product, half), [=](const Method& inner) -> Method {
    return {x_bytes + w_bytes + inner.scratch_bytes, [=](Operands operands) {
              void* x = operands.scratch;
              void* w = Advance(x, x_bytes);
              Narrow(std::exchange(operands.x, x), product.x_extent(), half, x, operands.stream);
              Narrow(std::exchange(operands.w, w), product.w_extent(), half, w, operands.stream);
              operands.scratch = Advance(w, w_bytes);
              inner.run(operands);
            }};
  });
}

}  // namespace

Families CublasFamilies(const Product& product) {
  const Arithmetic& arithmetic = product.arithmetic;
  Families families = {{"cuBLASLt", [=] { return Algorithms(product, arithmetic.dtype); }}};
  if (arithmetic.precision == Precision::kFp16 || arithmetic.precision == Precision::kBf16) {
    const DType half =
        arithmetic.precision == Precision::kFp16 ? DType::kFloat16 : DType::kBFloat16;
    families.push_back(
        {StrCat("cuBLASLt in ", half), [=] { return NarrowedAlgorithms(product, half); }});
  }
  return families;
}

}  // namespace doppio::cuda
