#include "doppio/operators/nn/cpu/finisher.h"

#include <algorithm>

#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"

namespace doppio::cpu {

Finisher::Finisher(KernelSetup& setup, int threads, int64_t layer_scratch_bytes)
    : scratch_start_(RoundUp(layer_scratch_bytes, kLineBytes)) {
  if (setup.has_arg(kEpilogue)) {
    const auto output = [&](int index) -> Access {
      const TensorSpec& spec = setup.output(index);
      return {StorageOf(spec.dtype),
              {RowPitch(spec.shape, setup.output_strides(index)).value(), 1}};
    };
    const TensorSpec& y = setup.output(0);
    LoopNest nest = {{y.size() / y.shape.back(), y.shape.back()},
                     DecodeProgram(setup.arg<Ints>(kEpilogue)),
                     {output(0)}};
    first_input_ = setup.num_inputs();
    for (const Instruction& instruction : nest.program.code) {
      if (instruction.reads_input())
        first_input_ = std::min<size_t>(first_input_, setup.num_inputs() - instruction.immediate);
    }
    for (auto i = static_cast<int>(first_input_); i < setup.num_inputs(); ++i)
      nest.inputs.push_back({setup.input(i).dtype, setup.input_strides(i)});
    first_output_ = setup.num_outputs() - nest.program.results.size();
    for (auto i = static_cast<int>(first_output_); i < setup.num_outputs(); ++i)
      nest.outputs.push_back(output(i));
    nest.outputs[0].dtype = nest.program.code[nest.program.results[0]].dtype;
    inputs_ = nest.inputs.size();
    runner_ = std::make_shared<BoxRunner>(nest);
  }
  setup.ReserveScratch(scratch_start_ +
                       (runner_ != nullptr ? threads * runner_->scratch_bytes() : 0));
}

void Finisher::operator()(const KernelCall& call, int thread, Range pixels, Range channels) const {
  if (runner_ == nullptr || pixels.size() <= 0) return;
  std::array<void*, kMaxFusedOperands + 2> inputs = {call.outputs[0]};
  std::copy_n(call.inputs + first_input_, inputs_ - 1, inputs.begin() + 1);
  std::byte* const scratch =
      static_cast<std::byte*>(call.scratch) + scratch_start_ + thread * runner_->scratch_bytes();
  runner_->Run({inputs.data(), call.outputs + first_output_, scratch}, pixels.begin, pixels.size(),
               channels.begin, channels.size());
}

}  // namespace doppio::cpu
