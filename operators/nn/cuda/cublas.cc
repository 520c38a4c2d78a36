#include "doppio/operators/nn/cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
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

#define DOPPIO_OWN(handle, destroy)                         \
  std::shared_ptr<std::remove_pointer_t<decltype(handle)>>( \
      handle, DOPPIO_IMPORT(CublasLibrary(), destroy))

// A product as cuBLASLt sees it. Its matrices are column-major, so it computes the transpose of Y
// as that of W times that of X. Threads may share it.
class Gemm {
 public:
  explicit Gemm(const Product& product)
      : product_(product),
        w_(Describe(product.k, product.n, product.w)),
        x_(Describe(product.m, product.k, product.x)),
        y_(Describe(product.m, product.n, product.y)),
        residual_(y_) {
    Matrices residual = product.y;
    residual.pitch = product.epilogue.residual_pitch;
    if (product.epilogue.has_residual()) residual_ = Describe(product.m, product.n, residual);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> Suggestions(cublasLtHandle_t handle) const {
    cublasLtMatmulPreference_t preference = nullptr;
    DOPPIO_CUBLAS(cublasLtMatmulPreferenceCreate, &preference);
    const auto owner = DOPPIO_OWN(preference, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference, name, &value, sizeof value);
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
    // The heuristic reads nothing of the bias but how its address is aligned.
    const auto operation =
        DescribeOperation(std::bit_cast<const void*>(product_.arithmetic.alignment));
    const cublasStatus_t status = DOPPIO_IMPORT(CublasLibrary(), cublasLtMatmulAlgoGetHeuristic)(
        handle, operation.get(), w_.get(), x_.get(), residual_.get(), y_.get(), preference,
        kMostAlgorithms, results.data(), &count);
    results.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
    std::erase_if(results,
                  [](const auto& result) { return result.state != CUBLAS_STATUS_SUCCESS; });
    return results;
  }

  void Run(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& choice,
           const Operands& operands) const {
    const auto operation = DescribeOperation(operands.bias);
    const bool adds = product_.epilogue.has_residual();
    const auto run = [&](auto alpha) {
      const decltype(alpha) beta = adds ? 1 : 0;
      DOPPIO_CUBLAS(cublasLtMatmul, handle, operation.get(), &alpha, operands.w, w_.get(),
                    operands.x, x_.get(), &beta, adds ? operands.residual : operands.y,
                    residual_.get(), operands.y, y_.get(), &choice.algo, operands.scratch,
                    choice.workspaceSize, operands.stream);
    };
    product_.arithmetic.dtype == DType::kFloat64 ? run(1.0) : run(1.0F);
  }

 private:
  using Layout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

  Layout Describe(int64_t rows, int64_t columns, const Matrices& matrices) const {
    if (!matrices.column_major) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    DOPPIO_CUBLAS(cublasLtMatrixLayoutCreate, &layout, CublasTypeOf(product_.arithmetic.dtype),
                  rows, columns, matrices.pitch);
    Layout owner = DOPPIO_OWN(layout, cublasLtMatrixLayoutDestroy);
    if (product_.batch == 1) return owner;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout, name, &value, sizeof value);
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product_.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
    return owner;
  }

  // It holds the bias's address, so each run has its own.
  std::shared_ptr<cublasLtMatmulDescOpaque_t> DescribeOperation(const void* bias) const {
    const auto& [dtype, precision, alignment] = product_.arithmetic;
    const bool is_double = dtype == DType::kFloat64;
    const cublasComputeType_t single =
        precision != Precision::kFp32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t operation = nullptr;
    DOPPIO_CUBLAS(cublasLtMatmulDescCreate, &operation, is_double ? CUBLAS_COMPUTE_64F : single,
                  is_double ? CUDA_R_64F : CUDA_R_32F);
    auto owner = DOPPIO_OWN(operation, cublasLtMatmulDescDestroy);
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      DOPPIO_CUBLAS(cublasLtMatmulDescSetAttribute, operation, name, &value, sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, product_.w.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product_.x.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (!product_.epilogue.bias) return owner;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        product_.epilogue.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (product_.batch > 1) set(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, product_.y.batch_stride);
    return owner;
  }

  Product product_;
  Layout w_;
  Layout x_;
  Layout y_;
  Layout residual_;
};

Candidates Algorithms(Product product) {
  if (std::max({product.batch, product.m, product.n, product.k}) > INT32_MAX) return {};
  int64_t& alignment = product.arithmetic.alignment;
  for (const Matrices& matrices : {product.x, product.w, product.y}) {
    if (product.batch > 1)
      alignment = std::gcd(alignment, Bytes(product.arithmetic.dtype, matrices.batch_stride));
  }
  cublasLtHandle_t handle = Handle();
  const size_t version = DOPPIO_IMPORT(CublasLibrary(), cublasLtGetVersion)();
  const auto gemm = std::make_shared<const Gemm>(product);
  Candidates candidates;
  for (const auto& choice : gemm->Suggestions(handle)) {
    const auto run = [=](const Operands& operands) { gemm->Run(handle, choice, operands); };
    candidates.push_back({StrCat(version, " #", candidates.size()),
                          [=] { return Method{static_cast<int64_t>(choice.workspaceSize), run}; }});
  }
  return candidates;
}

}  // namespace

Families CublasFamilies(const Product& product) {
  return {{"cuBLASLt", [=] { return Algorithms(product); }, product.epilogue.relu}};
}

}  // namespace doppio::cuda
