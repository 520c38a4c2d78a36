#pragma once

#include <string>

#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/values.h"

namespace doppio::test {

using enum DType;

// Longer than several vectors of bytes, and a multiple of nothing.
inline constexpr int64_t kOddSize = 331;

class OperatorTest : public TargetTest {
 protected:
  static Tensors RunAll(const std::string& type, const Tensors& inputs, size_t num_outputs,
                        const Arguments& arguments = {}) {
    return RunOperator({.type = type, .arguments = arguments}, inputs, num_outputs, options());
  }

  static Tensor Apply(const std::string& type, const Tensors& inputs,
                      const Arguments& arguments = {}) {
    return RunAll(type, inputs, 1, arguments)[0];
  }

  // The output has the name of an input, whose memory only the workspace holds.
  static Tensor ApplyInPlace(const std::string& type, const Tensors& inputs, int overwritten,
                             const Arguments& arguments = {}) {
    Net net;
    Operator& op = net.Add(type, {}, {StrCat("X", overwritten)}, arguments);
    Workspace workspace;
    for (const Tensor& input : inputs) {
      workspace.Feed(op.inputs.emplace_back(StrCat("X", op.inputs.size())),
                     input.To(device()).Clone());
    }
    Runner(net, options()).Run(workspace);
    return workspace.Fetch(op.outputs[0]);
  }
};

// The tensor's elements under another shape.
inline Tensor Reshaped(const Tensor& tensor, const Shape& shape) {
  return Make({tensor.dtype(), shape}, Values(tensor));
}

}  // namespace doppio::test
