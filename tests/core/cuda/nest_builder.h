#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "doppio/core/loop/loop_nest.h"

namespace doppio::test {

// Writes a nest by hand, with its dimensions as given. Empty strides mean contiguous.
class NestBuilder {
 public:
  explicit NestBuilder(Shape sizes) { nest_.sizes = std::move(sizes); }

  int Load(DType dtype, Strides strides = {}, size_t alignment = kAlignment) {
    nest_.inputs.push_back({dtype, OrContiguous(std::move(strides)), alignment});
    return Add(Primitive::kLoad, dtype, {}, nest_.inputs.size() - 1);
  }
  int Constant(DType dtype, uint64_t bits) { return Add(Primitive::kConstant, dtype, {}, bits); }
  int Constant(float value) { return Constant(DType::kFloat32, std::bit_cast<uint32_t>(value)); }
  int Index(Affine affine) {
    return AddAffine(Primitive::kIndex, DType::kInt64, std::move(affine));
  }
  int Mask(Affine affine) { return AddAffine(Primitive::kMask, DType::kBool, std::move(affine)); }

  int Add(Primitive primitive, DType dtype, std::initializer_list<int> args,
          uint64_t immediate = 0) {
    Instruction instruction = {.primitive = primitive, .dtype = dtype, .immediate = immediate};
    std::copy(args.begin(), args.end(), instruction.args.begin());
    nest_.program.code.push_back(instruction);
    return static_cast<int>(nest_.program.code.size()) - 1;
  }
  // With the dtype of its last operand.
  int Add(Primitive primitive, std::initializer_list<int> args) {
    return Add(primitive, nest_.program.code[*std::rbegin(args)].dtype, args);
  }

  const LoopNest& Store(int value, Strides strides = {}, size_t alignment = kAlignment) {
    nest_.outputs.push_back(
        {nest_.program.code[value].dtype, OrContiguous(std::move(strides)), alignment});
    nest_.program.results.push_back(value);
    return nest_;
  }
  // Over the dimensions in which the result has a zero stride.
  int Fold(int value, const Strides& result, Primitive reduction = Primitive::kRowSum) {
    for (size_t d = 0; d < result.size(); ++d) nest_.row |= result[d] == 0 ? AxisBit(d) : 0;
    return Add(reduction, {value});
  }

  const LoopNest& Reduce(int value, const Strides& result,
                         Primitive reduction = Primitive::kRowSum) {
    return Store(Fold(value, result, reduction), result);
  }

 private:
  Strides OrContiguous(Strides strides) const {
    return strides.empty() ? ContiguousStrides(nest_.sizes) : std::move(strides);
  }
  int AddAffine(Primitive primitive, DType dtype, Affine affine) {
    nest_.affines.push_back(std::move(affine));
    return Add(primitive, dtype, {}, nest_.affines.size() - 1);
  }

  LoopNest nest_;
};

}  // namespace doppio::test
