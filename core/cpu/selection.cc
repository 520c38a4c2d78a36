#include "doppio/core/cpu/selection.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "doppio/core/error.h"

namespace doppio::cpu {
namespace {

using enum Primitive;

std::optional<Operation> Compound(StepFunction function, std::initializer_list<int32_t> args) {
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
    std::optional<Operation> compound;
    switch (root.primitive) {
      case kLoad:
      case kIndex:
      case kMask: return {.is_needed = true};
      case kCast: compound = HalfArithmetic(root); break;
      case kQuantize: compound = QuantizedAdd(root); break;
      case kSelect: compound = CompareAndSelect(root); break;
      case kAdd: compound = IsSumOfProducts(root) ? SumOfProducts(root) : Horner(root); break;
      case kMul: compound = Gelu(root); break;
      case kDiv: compound = OverRoot(root); break;
      default: break;
    }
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
      if (Gelu(inner) || OverRoot(inner) || IsSumOfProducts(inner)) continue;  // Those save more.
      if (auto chain = Compound(FindChain(inner.primitive, outer.primitive, side == 1),
                                {inner.args[0], inner.args[1], outer.args[1 - side]})) {
        return chain;
      }
    }
    return std::nullopt;
  }

  bool IsSumOfProducts(const Instruction& sum) const {
    return sum.primitive == kAdd && sum.dtype == DType::kFloat32 && Absorbs(sum.args[0], kMul) &&
           Absorbs(sum.args[1], kMul);
  }

  std::optional<Operation> SumOfProducts(const Instruction& sum) const {
    const Instruction& a = code_[sum.args[0]];
    const Instruction& b = code_[sum.args[1]];
    return Compound(FindSumOfProducts(), {a.args[0], a.args[1], b.args[0], b.args[1]});
  }

  // The step of Adam and its kin.
  std::optional<Operation> OverRoot(const Instruction& quotient) const {
    if (quotient.primitive != kDiv || quotient.dtype != DType::kFloat32 ||
        !Absorbs(quotient.args[1], kAdd))
      return std::nullopt;
    const Instruction& sum = code_[quotient.args[1]];
    if (!AbsorbsUnary(sum.args[0], kSqrt)) return std::nullopt;
    return Compound(FindOverRoot(), {quotient.args[0], code_[sum.args[0]].args[0], sum.args[1]});
  }

  std::optional<Operation> Gelu(const Instruction& product) const {
    if (product.primitive != kMul || !Absorbs(product.args[0], kMax) ||
        !AbsorbsUnary(product.args[1], kNormalCdf))
      return std::nullopt;
    const Instruction& floored = code_[product.args[0]];
    if (floored.args[0] != code_[product.args[1]].args[0]) return std::nullopt;
    return Compound(FindGelu(), {floored.args[0], floored.args[1]});
  }

  std::optional<Operation> Horner(const Instruction& root) const {
    if (root.dtype != DType::kFloat32 || !Absorbs(root.args[0], kMul)) return std::nullopt;
    const int32_t x = code_[root.args[0]].args[1];
    std::vector<int32_t> coefficients;  // From the lowest power.
    int32_t rest = -1;
    for (const Instruction* sum = &root; coefficients.size() + 2 < kMaxStepArgs;
         sum = &code_[rest]) {
      const Instruction& product = code_[sum->args[0]];
      if (!Absorbs(sum->args[0], kMul) || product.args[1] != x || Varies(sum->args[1])) break;
      coefficients.push_back(sum->args[1]);
      rest = product.args[0];
      if (!Absorbs(rest, kAdd)) break;
    }
    std::optional<Operation> horner = Compound(FindHorner(coefficients.size()), {x, rest});
    for (; horner && !coefficients.empty(); coefficients.pop_back()) {
      horner->args[horner->arity++] = coefficients.back();
    }
    return horner;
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
