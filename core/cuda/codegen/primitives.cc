#include "doppio/core/cuda/codegen/primitives.h"

#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

std::string_view UnsignedTypeName(DType dtype) { return SizeOf(dtype) == 8 ? "u64" : "u32"; }

// The function that converts, which is the type's name where C++ does the right thing.
std::string_view Conversion(DType from, DType to) {
  if (from == DType::kFloat16) return "FromFloat16";
  if (from == DType::kBFloat16) return "FromBFloat16";
  if (to == DType::kFloat16) return "ToFloat16";
  if (to == DType::kBFloat16) return "ToBFloat16";
  if (kFloatTypes.contains(from) && to == DType::kInt32) return "ToInt32";
  if (kFloatTypes.contains(from) && to == DType::kInt64) return "ToInt64";
  return TypeName(to);
}

}  // namespace

std::string_view TypeName(DType dtype) {
  switch (StorageOf(dtype)) {
    case DType::kBool:
    case DType::kUInt8: return "u8";
    case DType::kInt8: return "i8";
    case DType::kInt16: return "i16";
    case DType::kInt32: return "i32";
    case DType::kInt64: return "i64";
    case DType::kFloat32: return "float";
    case DType::kFloat64: return "double";
    default: return "u16";
  }
}

std::string Expression(const Program& program, const Instruction& instruction) {
  const DType dtype = instruction.dtype;
  const bool is_float = kFloatTypes.contains(dtype);
  const std::string a = StrCat("v", instruction.args[0]);
  const std::string b = StrCat("v", instruction.args[1]);
  const std::string c = StrCat("v", instruction.args[2]);
  const std::string operands = instruction.args[1] < 0 ? a : StrCat(a, ", ", b);

  const auto infix = [&](std::string_view sign) { return StrCat(a, " ", sign, " ", b); };
  const auto call = [&](std::string_view name) { return StrCat(name, "(", operands, ")"); };
  const auto math = [&](std::string_view name) {
    return call(StrCat(name, dtype == DType::kFloat32 ? "f" : ""));
  };
  // Unsigned arithmetic wraps.
  const auto arithmetic = [&](std::string_view sign) {
    return is_float ? infix(sign) : StrCat("(", UnsignedTypeName(dtype), ")", infix(sign));
  };

  switch (instruction.primitive) {
    case Primitive::kLoad:
    case Primitive::kConstant:
    case Primitive::kIndex:
    case Primitive::kMask:
    case Primitive::kLoadAt:
    case Primitive::kRowSum:
    case Primitive::kRowMax:
    case Primitive::kRowMin: break;
    case Primitive::kCheckIndex: return StrCat("u64(", a, ") < u64(", b, ") ? ", a, " : 0");
    case Primitive::kCast: return call(Conversion(program.code[instruction.args[0]].dtype, dtype));
    case Primitive::kCastToOdd: return call("ToOdd");
    case Primitive::kAdd: return arithmetic("+");
    case Primitive::kSub: return arithmetic("-");
    case Primitive::kMul: return arithmetic("*");
    case Primitive::kDiv: return is_float ? infix("/") : call("DivideIntegers");
    case Primitive::kMin: return call("Min");
    case Primitive::kMax: return call("Max");
    case Primitive::kNeg: return call("Neg");
    case Primitive::kAbs: return call("Abs");
    case Primitive::kEq: return infix("==");
    case Primitive::kNe: return infix("!=");
    case Primitive::kLt: return infix("<");
    case Primitive::kLe: return infix("<=");
    case Primitive::kSelect: return StrCat(a, " ? ", b, " : ", c);
    case Primitive::kAnd: return infix("&");
    case Primitive::kOr: return infix("|");
    case Primitive::kXor: return infix("^");
    case Primitive::kShiftRight:
      return StrCat("(", UnsignedTypeName(dtype), ")", a, " >> ", instruction.immediate);
    case Primitive::kQuantize:
      return StrCat("Quantize<", dtype == DType::kInt8 ? -128 : 0, ">(", operands, ", ", c, ")");
    case Primitive::kDequantize: return StrCat("Dequantize(", operands, ", ", c, ")");
    case Primitive::kSqrt: return math("sqrt");
    case Primitive::kFloor: return math("floor");
    case Primitive::kCeil: return math("ceil");
    case Primitive::kRound: return math("rint");
    case Primitive::kExp: return math("exp");
    case Primitive::kExpm1: return math("expm1");
    case Primitive::kLog: return math("log");
    case Primitive::kLog1p: return math("log1p");
    case Primitive::kSin: return math("sin");
    case Primitive::kCos: return math("cos");
    case Primitive::kTan: return math("tan");
    case Primitive::kAsin: return math("asin");
    case Primitive::kAcos: return math("acos");
    case Primitive::kAtan: return math("atan");
    case Primitive::kSinh: return math("sinh");
    case Primitive::kCosh: return math("cosh");
    case Primitive::kTanh: return math("tanh");
    case Primitive::kErf: return math("erf");
    case Primitive::kCbrt: return math("cbrt");
    case Primitive::kNormalCdf: return call("NormalCdf");
    case Primitive::kSigmoid: return call("Sigmoid");
    case Primitive::kPow: return call("Power");
  }
  Fail("primitive ", static_cast<int>(instruction.primitive), " is no function of its operands");
}

}  // namespace doppio::cuda
