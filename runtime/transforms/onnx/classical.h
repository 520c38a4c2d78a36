#pragma once

// What the translators of ai.onnx.ml share.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {

using Reals = std::vector<double>;

// An attribute that is a list or a tensor of numbers, under its name or with "_as_tensor" after
// that. It is empty if there is none.
Reals NumbersOf(Node& node, const std::string& name);

std::string ConstantOf(Node& node, const Reals& numbers, const Shape& shape,
                       DType dtype = DType::kFloat32);

// The attribute `post_transform`, and what it does to a matrix of scores.
std::string PostTransform(Node& node);
std::string Transformed(Node& node, const std::string& scores, const std::string& transform);

// The two columns of a classifier that gives one score: 1 - s and s if that is a probability, else
// -s and s.
std::string BothSides(Node& node, const std::string& score, bool is_probability);

// The number of classes, whose labels are texts or are in the attribute `integers`.
int64_t CountClasses(Node& node, const std::string& integers);

// Output 0 is the label of each row's first highest merit, and output 1 the scores as float32.
void EmitClasses(Node& node, const std::string& integers, const std::string& merits,
                 const std::string& scores);

}  // namespace doppio::onnx
