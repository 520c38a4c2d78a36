#include "doppio/operators/nn/cuda/attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "doppio/core/loop/layout.h"
#include "doppio/operators/nn/cuda/cudnn.h"
#include "doppio/operators/nn/cuda/tuning.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kFewQueries = 8;
// With fewer products, cuDNN saves less than a few microseconds.
constexpr double kWorthCudnn = 0x1p31;

double ProductsOf(const GpuAttention& p) {
  return static_cast<double>(p.heads() * p.queries) *
         static_cast<double>(p.keys * (p.depth + p.width));
}

// Among a method's Operands, X, W, the bias and the residual are Q, K, V and the mask.
Method Contest(const KernelSetup& setup, const GpuAttention& p, const Attend& own) {
  const auto run = [own](const Operands& at) {
    own({{at.x, at.w, at.bias, at.residual}, at.y, nullptr, nullptr}, at.stream);
  };
  Method tiles = {0, run, "Doppio: tiles"};
  Families families = CudnnFamilies(p);
  if (families.empty()) return tiles;
  families.push_back({"Doppio", [=] { return Candidates{{"tiles", [=] { return tiles; }}}; }});

  std::string problem = StrCat("Attention of ", p.arithmetic.dtype, ", ",
                               Shape{p.is_causal, p.band_first, p.band_last});
  std::array<int64_t, 4> extents{};
  for (int i = 0; i < setup.num_inputs(); ++i) {
    problem += StrCat(", ", setup.input(i).shape, setup.input_strides(i));
    extents.at(i) = ExtentOf(setup.input(i).shape, setup.input_strides(i)).size();
  }
  const Method chosen =
      ChooseMethod({.problem = problem,
                    .kind = problem,
                    .dtype = p.arithmetic.dtype,
                    .x = extents[0],
                    .w = extents[1],
                    .bias = extents[2],
                    .residual = extents[3],
                    .y = ExtentOf(setup.output(0).shape, setup.output_strides(0)).size(),
                    .is_layer = false,
                    .reference = run},
                   families);
  return chosen.run ? chosen : tiles;
}

}  // namespace

GpuAttention::GpuAttention(const KernelSetup& setup)
    : AttentionProblem(setup),
      arithmetic{setup.input(0).dtype, setup.precision(), static_cast<int64_t>(setup.alignment())} {
  constexpr int64_t kVector = 16;
  const auto is_whole = [&](int64_t elements) {
    return Bytes(arithmetic.dtype, elements) % kVector == 0;
  };
  const auto is_aligned = [&](const Operand& operand) {
    const auto& [a, b, c] = operand.leading;
    return operand.column == 1 && is_whole(a | b | c | operand.row);
  };
  has_whole_vectors = arithmetic.alignment >= kVector && is_whole(depth | width) &&
                      std::ranges::all_of(std::array{q, k, v, y}, is_aligned);
}

Kernel PrepareAttention(KernelSetup& setup) {
  const GpuAttention p(setup);
  Require(p.queries + p.keys < INT32_MAX / 2, "the sequences are too long for a GPU");
  const bool is_by_keys = p.queries <= kFewQueries;
  Attend attend = is_by_keys ? AttendByKeys(p, setup) : AttendByTiles(p);
  setup.NoteMethod(is_by_keys ? "Doppio: keys" : "Doppio: tiles");
  // cuDNN compiles a kernel for each size, which an operator that is being resized cannot wait for.
  const bool is_first_size = !setup.State<std::atomic<bool>>()->exchange(true);
  if (is_first_size && !is_by_keys && ProductsOf(p) >= kWorthCudnn) {
    const Method method = Contest(setup, p, attend);
    setup.NoteMethod(method.name);
    setup.ReserveScratch(method.scratch_bytes);
    attend = [run = method.run](const AttentionOperands& at, CudaStream stream) {
      run({at.inputs[0], at.inputs[1], at.inputs[2], at.inputs[3], at.y, at.scratch, stream});
    };
  }
  return [attend, inputs = setup.num_inputs()](const KernelCall& call) {
    AttentionOperands at = {{}, call.outputs[0], call.scratch, call.counters};
    std::copy_n(call.inputs, inputs, at.inputs);
    attend(at, call.stream);
  };
}

}  // namespace doppio::cuda
