#pragma once

#include "doppio/operators/nn/cuda/cudnn_backend.h"
#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

// The operation graph of a layer. Without a bias it is the convolution alone.
Descriptor DescribeGraph(const Layer& layer);
Descriptor DescribeGraph(const FilterGradient& gradient);
// The variant pack that gives either graph its addresses.
Descriptor DescribeOperands(const Layer& layer, const Operands& operands);

}  // namespace doppio::cuda
