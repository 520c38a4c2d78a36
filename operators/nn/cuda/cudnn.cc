#include "doppio/operators/nn/cuda/cudnn.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/operators/nn/cuda/cudnn_layer.h"
#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {
namespace {

constexpr size_t kMostEngines = 8;
constexpr int64_t kSuggestions = 48;

bool IsAllowed(cudnnBackendNumericalNote_t note, const Arithmetic& arithmetic) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
      return arithmetic.dtype != DType::kFloat32 || arithmetic.precision != Precision::kFp32;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS: return arithmetic.precision == Precision::kFp16;
    case CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP: return true;
    // The others vary from run to run, round partial sums, or (FFT and Winograd) lose digits and
    // spread an infinity to outputs that do not read it.
    default: return false;
  }
}

bool IsSuitable(const Descriptor& engine, const Arithmetic& arithmetic) {
  const auto numerics = engine.Get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behavior = engine.Get<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  // An engine that compiles its kernel would do so again in every process.
  return std::ranges::all_of(numerics, [&](auto note) { return IsAllowed(note, arithmetic); }) &&
         std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

Method Plan(const Layer& layer, const Descriptor& configuration) {
  const Descriptor plan =
      Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
          .Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, CudnnHandle())
          .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .Finalize();
  const int64_t workspace = plan.GetNumber(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  const int64_t copies = Bytes(layer.arithmetic.dtype, layer.x_rows() * layer.x_channels +
                                                           layer.y_rows() * layer.y_channels);
  Require(workspace <= kWorkspaceBytes + copies, "it needs ", workspace, " bytes of workspace");
  return {workspace, [=](const Operands& operands) {
            plan.Execute(DescribeOperands(layer, operands), operands.stream);
          }};
}

void AddEngines(const Layer& layer, const Descriptor& graph, cudnnBackendHeurMode_t mode,
                Candidates& candidates) {
  const std::vector<Descriptor> configurations =
      Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
          .Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
          .Finalize()
          .GetParts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                    kSuggestions);
  for (const Descriptor& configuration : configurations) {
    if (candidates.size() == kMostEngines) return;
    const Descriptor engine =
        configuration.GetParts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
            .at(0);
    if (!IsSuitable(engine, layer.arithmetic)) continue;
    candidates.push_back({StrCat(CudnnVersion(), " #", candidates.size(), ", engine ",
                                 engine.GetNumber(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
                          [=] { return Plan(layer, configuration); }});
  }
}

template <class Problem>
Candidates Engines(const Problem& layer) {
  Candidates candidates;
  try {
    const Descriptor graph = DescribeGraph(layer);
    AddEngines(layer, graph, CUDNN_HEUR_MODE_A, candidates);
    if (candidates.empty()) AddEngines(layer, graph, CUDNN_HEUR_MODE_FALLBACK, candidates);
  } catch (const Error& error) {
    // cuDNN does not take such a layer. The trial's record says why.
    candidates.push_back({"the layer", [error]() -> Method { throw error; }});
  }
  return candidates;
}

// The sums go through scratch memory if Y is not dense, or may hold the residual.
Candidates EnginesThenEpilogue(const Layer& layer) {
  Layer sums = layer;
  sums.epilogue = {};
  sums.y_pitch = layer.y_channels;
  const bool is_staged = layer.epilogue.has_residual() || layer.y_pitch != sums.y_pitch;
  const int64_t staged_bytes =
      is_staged ? AlignScratch(Bytes(layer.arithmetic.dtype, sums.y_rows() * sums.y_pitch)) : 0;
  return Wrap(Engines(sums), [=](const Method& inner) -> Method {
    return {staged_bytes + inner.scratch_bytes, [=](Operands operands) {
              Operands first = operands;
              if (is_staged) first.y = operands.scratch;
              first.scratch = Advance(operands.scratch, staged_bytes);
              inner.run(first);
              operands.x = first.y;
              ApplyEpilogue(layer, sums.y_pitch, operands);
            }};
  });
}

Families PlainFamilies(const Layer& layer) {
  if (!layer.epilogue.bias) return {{"cuDNN", [=] { return Engines(layer); }}};
  Families families;
  if (!layer.transposed) families.push_back({"cuDNN", [=] { return Engines(layer); }});
  families.push_back({"cuDNN, epilogue", [=] { return EnginesThenEpilogue(layer); }});
  return families;
}

// Tensor cores want more channels than a picture has.
bool SuitsWidening(const Layer& layer) {
  const Arithmetic& arithmetic = layer.arithmetic;
  const bool has_tensor_cores =
      kHalfTypes.contains(arithmetic.dtype) || arithmetic.precision != Precision::kFp32;
  return has_tensor_cores && !layer.transposed && layer.groups == 1 && layer.axes[2].kernel > 1 &&
         Bytes(arithmetic.dtype, layer.x_channels) == 16;
}

// The taps along the last axis become channels, which leaves the filter as it lies.
Families WidenedFamilies(const Layer& layer) {
  const WindowAxis& last = layer.axes[2];
  Layer copy = layer;
  for (const int d : {0, 1}) copy.axes[d] = {layer.axes[d].input, layer.axes[d].input};
  Layer wide = layer;
  wide.axes[2] = {last.output, last.output};
  wide.x_pitch = wide.x_channels = last.kernel * layer.x_channels;
  const int64_t bytes = AlignScratch(Bytes(layer.arithmetic.dtype, copy.y_rows() * copy.depth()));
  const auto after_copy = [=](const Method& inner) -> Method {
    return {bytes + inner.scratch_bytes, [=](Operands operands) {
              Unfold(copy, 0, copy.y_rows(), operands.x, operands.scratch, operands.stream);
              operands.x = std::exchange(operands.scratch, Advance(operands.scratch, bytes));
              inner.run(operands);
            }};
  };
  Families families = PlainFamilies(wide);
  for (Family& family : families) {
    family.name = "widening, " + family.name;
    family.list = [list = family.list, after_copy] { return Wrap(list(), after_copy); };
  }
  return families;
}

}  // namespace

Families CudnnFamilies(const Layer& layer) {
  if (!HasCudnn()) return {};
  Families families = PlainFamilies(layer);
  if (SuitsWidening(layer)) std::ranges::move(WidenedFamilies(layer), std::back_inserter(families));
  return families;
}

Families CudnnFamilies(const FilterGradient& gradient) {
  if (!HasCudnn()) return {};
  return {{"cuDNN", [=] { return Engines(gradient); }}};
}

}  // namespace doppio::cuda
