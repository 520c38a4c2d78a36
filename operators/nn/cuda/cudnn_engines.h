#pragma once

// cuDNN's operation graphs, through cudnn-frontend.

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <functional>
#include <memory>
#include <mutex>

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

namespace fe = cudnn_frontend;

// Warns once if the library does not load.
bool HasCudnn();

class CudnnGraph : public fe::graph::Graph {
 public:
  using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
  enum Operand : uint8_t { kX = 1, kW, kBias, kResidual, kY };

  struct Demands {
    Arithmetic arithmetic{};
    int64_t most_scratch_bytes = 0;
    size_t most_engines = 0;
    bool may_compile = false;  // An engine that compiles its kernel does so in every process.
  };

  // The engines for the graph that `describe` builds. If there are none, one that fails says why.
  static Candidates Engines(const Demands& demands,
                            const std::function<void(CudnnGraph&)>& describe);

  explicit CudnnGraph(const Demands& demands);

  Tensor Input(Operand operand, const Shape& sizes, const Strides& strides);
  void Output(const Tensor& result, const Shape& sizes, const Strides& strides);

 private:
  void Place(const Tensor& tensor, Operand operand, const Shape& sizes, const Strides& strides);
  std::vector<int64_t> SuitableEngines(fe::HeurMode_t heuristic);
  int64_t Build(int64_t engine);  // Returns its bytes of scratch.
  void Run(int64_t engine, const Operands& operands);

  Demands demands_;
  std::vector<Operand> operands_;
  std::mutex mutex_;  // Not every engine's plan is safe from two threads.
};

}  // namespace doppio::cuda
