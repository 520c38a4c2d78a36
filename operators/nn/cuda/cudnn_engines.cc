#include "doppio/operators/nn/cuda/cudnn_engines.h"

#include <algorithm>
#include <array>
#include <map>

#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/nn/cuda/library.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace doppio::cuda {
namespace {

void CheckCudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    Fail("cuDNN failed with ", fe::detail::get_error_string(status));
}

void CheckCudnn(fe::error_t status) {
  if (status.is_bad()) Fail("cuDNN failed: ", status.get_message());
}

// A handle forks work onto streams of its own, so threads that record CUDA Graphs cannot share one.
// Plans outlive the thread that built them, so its handles pass to later threads when it ends.
class ThreadHandles {
 public:
  ~ThreadHandles() {
    const std::lock_guard lock(Spares().mutex);
    Spares().handles.merge(handles_);
  }

  cudnnHandle_t For(int gpu) {
    if (const auto own = handles_.find(gpu); own != handles_.end()) return own->second;
    const std::lock_guard lock(Spares().mutex);
    if (auto spare = Spares().handles.extract(gpu)) {
      return handles_.insert(std::move(spare)).position->second;
    }
    const RelaxedCapture relaxed;
    cudnnHandle_t handle = nullptr;
    CheckCudnn(fe::detail::create_handle(&handle));
    return handles_[gpu] = handle;
  }

 private:
  struct Pool {
    std::mutex mutex;
    std::multimap<int, cudnnHandle_t> handles;
  };

  static Pool& Spares() {
    static auto* const pool = new Pool;
    return *pool;
  }

  std::map<int, cudnnHandle_t> handles_;
};

cudnnHandle_t CudnnHandle() {
  thread_local ThreadHandles handles;
  return handles.For(CurrentGpu());
}

fe::DataType_t CudnnTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return fe::DataType_t::HALF;
    case DType::kBFloat16: return fe::DataType_t::BFLOAT16;
    case DType::kFloat32: return fe::DataType_t::FLOAT;
    default: return fe::DataType_t::DOUBLE;
  }
}

bool IsAllowed(fe::NumericalNote_t note, const Arithmetic& arithmetic) {
  switch (note) {
    case fe::NumericalNote_t::TENSOR_CORE:
      return arithmetic.dtype != DType::kFloat32 || arithmetic.precision != Precision::kFp32;
    case fe::NumericalNote_t::NOT_SET:
    case fe::NumericalNote_t::STRICT_NAN_PROP: return true;
    // The others vary from run to run, round factors or partial sums, or (FFT and Winograd) lose
    // digits and spread an infinity to outputs that do not read it.
    default: return false;
  }
}

}  // namespace

bool HasCudnn() {
  static const bool has_cudnn = [] {
    try {
      fe::cudnn_dlhandle = OpenLibrary(StrCat("libcudnn.so.", CUDNN_MAJOR));
    } catch (const Error& error) {
      Warn(StrCat("convolutions and attention run without cuDNN, which is slower: ", error.what()));
    }
    return fe::cudnn_dlhandle != nullptr;
  }();
  return has_cudnn;
}

CudnnGraph::CudnnGraph(const Demands& demands) : demands_(demands) {
  const DType dtype = demands.arithmetic.dtype;
  const fe::DataType_t sums = CudnnTypeOf(dtype == DType::kFloat64 ? dtype : DType::kFloat32);
  set_io_data_type(CudnnTypeOf(dtype)).set_intermediate_data_type(sums).set_compute_data_type(sums);
}

void CudnnGraph::Place(const Tensor& tensor, Operand operand, const Shape& sizes,
                       const Strides& strides) {
  tensor->set_uid(operand).set_dim(sizes).set_stride(strides).set_alignment(
      std::min<int64_t>(demands_.arithmetic.alignment, 32));
  operands_.push_back(operand);
}

CudnnGraph::Tensor CudnnGraph::Input(Operand operand, const Shape& sizes, const Strides& strides) {
  Tensor input = tensor({});
  Place(input, operand, sizes, strides);
  return input;
}

void CudnnGraph::Output(const Tensor& result, const Shape& sizes, const Strides& strides) {
  result->set_output(true);
  Place(result, kY, sizes, strides);
}

std::vector<int64_t> CudnnGraph::SuitableEngines(fe::HeurMode_t heuristic) {
  CheckCudnn(validate());
  CheckCudnn(build_operation_graph(CudnnHandle()));
  if (create_execution_plans({heuristic}).is_bad()) return {};
  const auto is_allowed = [&](auto note) { return IsAllowed(note, demands_.arithmetic); };
  std::vector<int64_t> engines;
  for (int64_t i = 0; i < get_execution_plan_count() && engines.size() < demands_.most_engines;
       ++i) {
    const bool compiles =
        std::ranges::count(plans.behavior_notes[i], fe::BehaviorNote_t::RUNTIME_COMPILATION) > 0;
    if (std::ranges::all_of(plans.numeric_notes[i], is_allowed) &&
        (demands_.may_compile || !compiles))
      engines.push_back(i);
  }
  return engines;
}

int64_t CudnnGraph::Build(int64_t engine) {
  const std::lock_guard lock(mutex_);
  CheckCudnn(build_plan_at_index(engine));
  int64_t bytes = 0;
  CheckCudnn(get_workspace_size_plan_at_index(engine, bytes));
  Require(bytes <= demands_.most_scratch_bytes, "it needs ", bytes, " bytes of workspace");
  return bytes;
}

void CudnnGraph::Run(int64_t engine, const Operands& operands) {
  const std::array<const void*, kY> all = {operands.x, operands.w, operands.bias, operands.residual,
                                           operands.y};
  std::unordered_map<int64_t, void*> addresses;
  for (const Operand operand : operands_)
    addresses[operand] = const_cast<void*>(all.at(operand - kX));
  cudnnHandle_t handle = CudnnHandle();
  CheckCudnn(fe::detail::set_stream(handle, operands.stream));
  const std::lock_guard lock(mutex_);
  CheckCudnn(execute_plan_at_index(handle, addresses, operands.scratch, engine));
}

Candidates CudnnGraph::Engines(const Demands& demands,
                               const std::function<void(CudnnGraph&)>& describe) {
  Candidates candidates;
  try {
    for (const fe::HeurMode_t heuristic : {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}) {
      const auto graph = std::make_shared<CudnnGraph>(demands);
      describe(*graph);
      for (const int64_t engine : graph->SuitableEngines(heuristic)) {
        const auto run = [=](const Operands& operands) { graph->Run(engine, operands); };
        candidates.push_back({StrCat(fe::detail::get_backend_version(), " #", engine),
                              [=] { return Method{graph->Build(engine), run}; }});
      }
      if (!candidates.empty()) break;
    }
  } catch (const std::exception& error) {
    candidates.push_back(
        {"the graph", [text = std::string(error.what())]() -> Method { Fail(text); }});
  }
  return candidates;
}

}  // namespace doppio::cuda
