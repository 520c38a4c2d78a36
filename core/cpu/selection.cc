#include "doppio/core/cpu/selection.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "doppio/core/error.h"

namespace doppio::cpu {
namespace {

using enum Primitive;

std::optional<Operation> Compound(VectorFunction function, std::initializer_list<int32_t> args) {
  if (function == nullptr) return std::nullopt;
  Operation operation{true, function, static_cast<int>(args.size())};
  std::ranges::copy(args, operation.args.begin());
  return operation;
}

class Selector {
 public:
  Selector(const Program& program, const std::vector<Variation>& variations)
      : code_(program.code), variations_(variations), uses_(code_.size()) {
    for (const int32_t result : program.results) ++uses_[result];
    for (const Instruction& instruction : code_) {
      for (const int32_t arg : instruction.args) {
        if (arg >= 0) ++uses_[arg];
      }
    }
  }

  Operation Select(const Instruction& root) const {
    if (root.primitive == kLoad || root.primitive == kIndex || root.primitive == kMask)
      return {.is_needed = true};
    std::optional<Operation> compound = LongCompound(root);
    if (!compound) compound = ScaledChain(root);
    if (!compound) compound = Chain(root);
    return compound ? *compound : Plain(root);
  }

 private:
  bool Varies(int32_t value) const { return variations_[value] == Variation::kByElement; }

  // Absorbing any other value would compute it twice, or more often than it changes.
  bool CanAbsorb(int32_t value) const {
    return uses_[value] == 1 && Varies(value) && code_[value].args[1] >= 0;
  }

  bool Absorbs(int32_t value, Primitive primitive) const {
    return code_[value].primitive == primitive && CanAbsorb(value);
  }

  bool AbsorbsUnary(int32_t value, Primitive primitive) const {
    return code_[value].primitive == primitive && uses_[value] == 1 && Varies(value);
  }

  DType OperandType(const Instruction& instruction) const {
    return instruction.args[0] < 0 ? instruction.dtype : code_[instruction.args[0]].dtype;
  }

  // These save more than a chain does.
  std::optional<Operation> LongCompound(const Instruction& root) const {
    switch (root.primitive) {
      case kCast: return HalfArithmetic(root);
      case kQuantize: return QuantizedAdd(root);
      case kSelect: return CompareAndSelect(root);
      case kMul: return Gelu(root);
      case kDiv: return OverRoot(root);
      case kSub: return UpdateOverRoot(root, 1);
      case kAdd:
        for (const int side : {0, 1}) {
          if (auto update = UpdateOverRoot(root, side)) return update;
          if (!Absorbs(root.args[side], kMul)) continue;
          if (auto gelu = Gelu(code_[root.args[side]], root.args[1 - side])) return gelu;
        }
        return SumOfProducts(root);
      default: return std::nullopt;
    }
  }

  Operation Plain(const Instruction& instruction) const {
    const Primitive primitive = instruction.primitive;
    const DType operand = OperandType(instruction);
    Operation operation{true, FindArithmetic(primitive, operand, instruction.dtype)};
    if (!operation.function) operation.function = FindMath(primitive, operand);
    if (!operation.function) {
      operation.function = FindConversion(primitive, operand, instruction.dtype);
    }
    Require(operation.function != nullptr, "the CPU has no primitive ", static_cast<int>(primitive),
            " from ", operand, " to ", instruction.dtype);
    for (const int32_t arg : instruction.args) {
      if (arg >= 0) operation.args[operation.arity++] = arg;
    }
    return operation;
  }

  std::optional<Operation> HalfArithmetic(const Instruction& cast) const {
    if (!kHalfTypes.contains(cast.dtype) || !CanAbsorb(cast.args[0])) return std::nullopt;
    const Instruction& inner = code_[cast.args[0]];
    const Instruction& a = code_[inner.args[0]];
    const Instruction& b = code_[inner.args[1]];
    for (const Instruction* operand : {&a, &b}) {
      if (operand->primitive != kCast || OperandType(*operand) != cast.dtype) return std::nullopt;
    }
    return Compound(FindHalfArithmetic(inner.primitive, cast.dtype), {a.args[0], b.args[0]});
  }

  std::optional<Operation> Chain(const Instruction& outer) const {
    if (outer.dtype != DType::kFloat32 || outer.args[1] < 0) return std::nullopt;
    for (const int side : {0, 1}) {
      if (!CanAbsorb(outer.args[side])) continue;
      const Instruction& inner = code_[outer.args[side]];
      if (LongCompound(inner)) continue;
      if (auto chain = Compound(FindChain(inner.primitive, outer.primitive, side == 1),
                                {inner.args[0], inner.args[1], outer.args[1 - side]})) {
        return chain;
      }
    }
    return std::nullopt;
  }

  std::optional<Operation> ScaledChain(const Instruction& last) const {
    if (last.dtype != DType::kFloat32 || (last.primitive != kAdd && last.primitive != kMul))
      return std::nullopt;
    for (const int side : {0, 1}) {
      if (!Absorbs(last.args[side], kMul) || LongCompound(code_[last.args[side]])) continue;
      const Instruction& product = code_[last.args[side]];
      for (const int factor : {0, 1}) {
        const Instruction& first = code_[product.args[factor]];
        if (!CanAbsorb(product.args[factor]) || LongCompound(first)) continue;
        if (auto chain = Compound(
                FindScaledChain(first.primitive, last.primitive),
                {first.args[0], first.args[1], product.args[1 - factor], last.args[1 - side]}))
          return chain;
      }
    }
    return std::nullopt;
  }

  std::optional<Operation> SumOfProducts(const Instruction& sum) const {
    if (sum.dtype != DType::kFloat32 || !Absorbs(sum.args[0], kMul) || !Absorbs(sum.args[1], kMul))
      return std::nullopt;
    const Instruction& a = code_[sum.args[0]];
    const Instruction& b = code_[sum.args[1]];
    if (Absorbs(b.args[0], kMul) && !Varies(a.args[1]) && !Varies(b.args[1])) {
      const Instruction& inner = code_[b.args[0]];
      return Compound(FindRunningProduct(),
                      {a.args[0], a.args[1], inner.args[0], inner.args[1], b.args[1]});
    }
    return Compound(FindSumOfProducts(), {a.args[0], a.args[1], b.args[0], b.args[1]});
  }

  // The step of Adam and its kin.
  std::optional<Operation> OverRoot(const Instruction& quotient) const {
    if (quotient.dtype != DType::kFloat32 || !Absorbs(quotient.args[1], kAdd)) return std::nullopt;
    const Instruction& sum = code_[quotient.args[1]];
    if (!AbsorbsUnary(sum.args[0], kSqrt)) return std::nullopt;
    return Compound(FindOverRoot(), {quotient.args[0], code_[sum.args[0]].args[0], sum.args[1]});
  }

  std::optional<Operation> UpdateOverRoot(const Instruction& update, int step_side) const {
    if (!Absorbs(update.args[step_side], kMul)) return std::nullopt;
    const Instruction& step = code_[update.args[step_side]];
    for (const int side : {0, 1}) {
      if (!Absorbs(step.args[side], kDiv)) continue;
      if (const std::optional<Operation> quotient = OverRoot(code_[step.args[side]])) {
        return Compound(FindUpdateOverRoot(update.primitive),
                        {quotient->args[0], quotient->args[1], quotient->args[2],
                         step.args[1 - side], update.args[1 - step_side]});
      }
    }
    return std::nullopt;
  }

  std::optional<Operation> Gelu(const Instruction& product,
                                std::optional<int32_t> residual = {}) const {
    if (!Absorbs(product.args[0], kMax) || !AbsorbsUnary(product.args[1], kNormalCdf))
      return std::nullopt;
    const int32_t x = code_[product.args[0]].args[0];
    const int32_t floor = code_[product.args[0]].args[1];
    if (x != code_[product.args[1]].args[0]) return std::nullopt;
    const Instruction& sum = code_[x];
    const bool has_bias = sum.primitive == kAdd && uses_[x] == 2;
    // The floor stands in for what is not there.
    return Compound(FindGelu(has_bias, residual.has_value()),
                    {has_bias ? sum.args[0] : x, floor, has_bias ? sum.args[1] : floor,
                     residual.value_or(floor)});
  }

  // Comparing again is cheaper than reading a bool, so the test may have other uses.
  std::optional<Operation> CompareAndSelect(const Instruction& select) const {
    const Instruction& test = code_[select.args[0]];
    if (SizeOf(select.dtype) != sizeof(float) || !Varies(select.args[0]) ||
        OperandType(test) != DType::kFloat32) {
      return std::nullopt;
    }
    return Compound(FindCompareAndSelect(test.primitive),
                    {test.args[0], test.args[1], select.args[1], select.args[2]});
  }

  std::optional<Operation> QuantizedAdd(const Instruction& quantize) const {
    const bool has_floor = Absorbs(quantize.args[0], kMax);
    const int32_t sum = has_floor ? code_[quantize.args[0]].args[0] : quantize.args[0];
    if (!Absorbs(sum, kAdd)) return std::nullopt;
    const Instruction& a = code_[code_[sum].args[0]];
    const Instruction& b = code_[code_[sum].args[1]];
    for (const Instruction* term : {&a, &b}) {
      if (term->primitive != kDequantize || OperandType(*term) != quantize.dtype) {
        return std::nullopt;
      }
    }
    const int32_t floor = has_floor ? code_[quantize.args[0]].args[1] : quantize.args[1];
    for (const int32_t parameter :
         {a.args[1], a.args[2], b.args[1], b.args[2], quantize.args[1], quantize.args[2], floor}) {
      if (Varies(parameter)) return std::nullopt;
    }
    return Compound(FindQuantizedAdd(quantize.dtype, has_floor),
                    {a.args[0], a.args[1], a.args[2], b.args[0], b.args[1], b.args[2],
                     quantize.args[1], quantize.args[2], floor});
  }

  const std::vector<Instruction>& code_;
  const std::vector<Variation>& variations_;
  std::vector<int> uses_;
};

}  // namespace

std::vector<Operation> SelectOperations(const Program& program,
                                        const std::vector<Variation>& variations) {
  const Selector selector(program, variations);
  std::vector<Operation> operations(program.code.size());
  for (const int32_t result : program.results) operations[result].is_needed = true;
  for (size_t i = operations.size(); i-- > 0;) {
    if (!operations[i].is_needed) continue;
    operations[i] = selector.Select(program.code[i]);
    for (int k = 0; k < operations[i].arity; ++k)
      operations[operations[i].args[k]].is_needed = true;
  }
  return operations;
}

}  // namespace doppio::cpu
