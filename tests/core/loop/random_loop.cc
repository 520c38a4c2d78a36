#include "doppio/tests/core/loop/random_loop.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "doppio/core/loop/layout.h"
#include "doppio/tests/core/loop/reference.h"
#include "doppio/tests/core/loop/signatures.h"

namespace doppio::test {
namespace {

using enum DType;
using enum Primitive;

constexpr uint64_t kFaultCode = 7;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  template <class T>
  T Among(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  template <class T>
  void Shuffle(std::vector<T>& items) {
    std::ranges::shuffle(items, engine_);
  }

  uint64_t Element(DType dtype, bool specials) {
    if (dtype == kBool) return Below(2);
    if (specials && OneIn(8)) return Among(SpecialValues(dtype));
    if (specials && OneIn(2)) return engine_() >> (64 - 8 * SizeOf(dtype));
    const double unit = static_cast<double>(engine_() >> 11) * 0x1p-52 - 1;
    return FromNumber(dtype, std::ldexp(unit, static_cast<int>(Below(9))));
  }

 private:
  std::mt19937_64 engine_;
};

void Write(LoopCase& loop, size_t input, int64_t offset, uint64_t bits) {
  std::memcpy(&loop.memory[loop.input_offsets[input] + offset], &bits,
              SizeOf(loop.nest.inputs[input].dtype));
}

uint64_t ImmediateFor(const Signature& signature, Random& random) {
  if (signature.primitive == kShiftRight) return random.Below(8 * SizeOf(signature.result));
  return signature.primitive == kDiv && kIntegerTypes.contains(signature.result) ? kFaultCode : 0;
}

bool IsQuantizing(Primitive primitive) {
  return primitive == kQuantize || primitive == kDequantize;
}

LoopCase PrimitiveCase(const Signature& signature, int64_t count, uint64_t seed) {
  Random random(seed);
  const std::vector<DType>& operands = signature.operands;
  const std::vector<uint64_t>& firsts = SpecialValues(operands.front());
  const std::vector<uint64_t> seconds =
      operands.size() > 1 ? SpecialValues(operands[1]) : std::vector<uint64_t>{0};
  const size_t pairs = firsts.size() * seconds.size();
  LoopCase loop;
  loop.nest.sizes = {static_cast<int64_t>(pairs) + count};
  std::array<int32_t, 3> args = {-1, -1, -1};
  for (size_t k = 0; k < operands.size(); ++k) {
    loop.AddInput(operands[k], {1});
    args[k] = loop.Emit(kLoad, operands[k], {-1, -1, -1}, k);
    for (size_t i = 0; i < pairs + count; ++i) {
      uint64_t bits = random.Element(operands[k], /*specials=*/true);
      if (i < pairs && k < 2)
        bits = k == 0 ? firsts[i % firsts.size()] : seconds[i / firsts.size()];
      if (k == 2 && IsQuantizing(signature.primitive)) bits = random.Below(128);
      if (k == 1 && signature.primitive == kDiv && kIntegerTypes.contains(operands[k])) {
        bits = std::max<uint64_t>(bits, 1);
      }
      Write(loop, k, static_cast<int64_t>(i * SizeOf(operands[k])), bits);
    }
  }
  loop.AddOutput(signature.result, {1});
  loop.nest.program.results = {
      loop.Emit(signature.primitive, signature.result, args, ImmediateFor(signature, random))};
  return loop;
}

class LoopGenerator {
 public:
  LoopGenerator(uint64_t seed, int64_t max_elements) : random_(seed), specials_(random_.OneIn(2)) {
    int64_t room = max_elements;
    for (int64_t rank = random_.Among<int64_t>({1, 2, 2, 2, 3, 3, 4, 6}); rank > 0; --rank) {
      int64_t size =
          random_.Among<int64_t>({2, 3, 4, 7, 8, 16, 33, 64, 100, 1024, 2 + random_.Below(70)});
      if (random_.OneIn(rank * rank + 1)) size = 1 + random_.Below(room);
      size = std::min(size, room);
      if (size > 1 || nest().sizes.empty()) nest().sizes.push_back(size);
      room /= size;
    }
    random_.Shuffle(nest().sizes);
    if (nest().sizes.size() > 1) std::erase(nest().sizes, 1);
  }

  LoopCase Generate(uint64_t seed) && {
    std::vector<int32_t>& results = nest().program.results;
    const bool reduces = random_.OneIn(2);
    for (int64_t i = random_.Among<int64_t>({0, 0, 1, 2}) + (reduces ? 0 : 1); i > 0; --i) {
      results.push_back(Value(random_.OneIn(2) ? kFloat32 : random_.Among(kPlainTypes.members())));
    }
    if (reduces)
      results.push_back(
          Value(random_.Among<DType>({kInt32, kInt64, kFloat32, kFloat32, kFloat64})));
    for (size_t i = 0; i + (reduces ? 1 : 0) < results.size(); ++i) AddOutput(TypeOf(results[i]));
    if (reduces) AddReducedOutput(results.back());
    FillInputs(loop_, seed, specials_);
    nest().program = Simplify(nest().program);
    return std::move(loop_);
  }

  LoopCase GenerateInStages(uint64_t seed) && {
    has_stages_ = true;
    specials_ = false;
    row_ = RandomDimensions(random_.OneIn(4));
    const auto size = std::ssize(row_);
    if (nest().sizes[0] > 1) row_[random_.OneIn(2) ? size - 1 : random_.Below(size)] = true;
    std::vector<int32_t> per_row;
    for (int64_t stages = nest().sizes[0] > 1 ? random_.Below(5) : 0; stages > 0; --stages) {
      const auto dtype =
          random_.Among<DType>({kInt32, kInt64, kFloat32, kFloat32, kFloat32, kFloat64});
      const int32_t term = loop_.Emit(kSub, dtype, {Value(dtype), Recent(dtype), -1});
      const bool has_order = std::ranges::count(row_, true) == 1 || kIntegerTypes.contains(dtype);
      const Primitive kind =
          has_order && !random_.OneIn(3) ? kRowSum : random_.Among<Primitive>({kRowMax, kRowMin});
      recent_ = loop_.Reduce(kind, term, RandomStrides(row_));
      // An addition takes away the sign of a zero.
      recent_ =
          loop_.Emit(kAdd, dtype, {recent_, Source(kConstant, dtype, FromNumber(dtype, 1)), -1});
      if (random_.OneIn(3)) per_row.push_back(recent_);
      if (random_.OneIn(5)) Store(term, /*in_place=*/false);
    }
    if (per_row.empty() || !random_.OneIn(4)) {
      const DType dtype = recent_ >= 0 ? TypeOf(recent_) : kFloat32;
      Store(recent_ < 0 && random_.OneIn(2)
                ? Taken(dtype)
                : loop_.Emit(kMul, dtype, {Value(dtype), Recent(dtype), -1}),
            /*in_place=*/true);
    }
    for (const int32_t value : per_row) {
      nest().program.results.push_back(value);
      loop_.AddOutput(TypeOf(value), RandomStrides(row_), Misalignment());
    }
    FillInputs(loop_, seed, specials_);
    nest().program = Simplify(nest().program);
    if (std::ranges::none_of(nest().program.code, &Instruction::reduces)) nest().row = 0;
    return std::move(loop_);
  }

 private:
  void Store(int32_t value, bool in_place) {
    const std::vector<int> phases = Phases(nest().program);
    nest().program.results.push_back(value);
    if (in_place && phases[value] == std::ranges::max(phases)) return AddOutput(TypeOf(value));
    loop_.AddOutput(TypeOf(value), RandomStrides(RandomDimensions(false)), Misalignment());
  }

  // The last reduction's result, if it has this dtype.
  int32_t Recent(DType dtype) {
    return recent_ >= 0 && TypeOf(recent_) == dtype ? recent_ : Load(dtype);
  }

  // An indexed load from a table, with an index of up to two parts.
  int32_t Taken(DType dtype) {
    constexpr int64_t kPlaces = 8;
    std::vector<bool> indexed = RandomDimensions(true);
    Access table = {dtype, RandomStrides(indexed)};
    int64_t stride = ExtentOf(nest().sizes, table.strides).size();
    std::array<int32_t, 3> indices = {-1, -1, -1};
    for (int64_t k = 0, count = 1 + random_.Below(2); k < count; ++k, stride *= kPlaces) {
      if (random_.OneIn(2)) indexed.flip();
      loop_.AddInput(kInt64, RandomStrides(indexed));
      const int32_t any = random_.OneIn(3) ? AffineSource(kIndex, kInt64)
                                           : Source(kLoad, kInt64, nest().inputs.size() - 1);
      const int32_t place =
          loop_.Emit(kAnd, kInt64, {any, Source(kConstant, kInt64, kPlaces - 1), -1});
      indices[k] = loop_.Emit(kCheckIndex, kInt64, {place, Source(kConstant, kInt64, kPlaces), -1},
                              kFaultCode);
      table.index_strides[k] = stride;
      table.index_reach += stride * (kPlaces - 1);
    }
    loop_.AddInput(table, Misalignment());
    return loop_.Emit(kLoadAt, dtype, indices, nest().inputs.size() - 1);
  }

  LoopNest& nest() { return loop_.nest; }
  DType TypeOf(int32_t value) { return nest().program.code[value].dtype; }
  int Misalignment() { return random_.OneIn(2) ? 0 : static_cast<int>(random_.Below(16)); }
  int32_t Source(Primitive primitive, DType dtype, uint64_t immediate) {
    return loop_.Emit(primitive, dtype, {-1, -1, -1}, immediate);
  }

  // Distinct elements, except along the dimensions that are `repeated`.
  Strides RandomStrides(const std::vector<bool>& repeated) {
    std::vector<size_t> order(repeated.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random_.OneIn(4)) random_.Shuffle(order);
    const bool is_sparse = random_.OneIn(5);
    Strides strides(order.size());
    int64_t stride = 1;
    for (const size_t d : order) {
      if (repeated[d]) continue;
      if (is_sparse) stride += random_.Below(3);
      strides[d] = is_sparse && random_.OneIn(3) ? -stride : stride;
      stride *= nest().sizes[d];
    }
    return strides;
  }

  std::vector<bool> RandomDimensions(bool any) {
    std::vector<bool> chosen(nest().sizes.size());
    for (auto&& flag : chosen) flag = any && random_.OneIn(2);
    return chosen;
  }

  int32_t Load(DType dtype) {
    loop_.AddInput(dtype, RandomStrides(RandomDimensions(random_.OneIn(3))), Misalignment());
    return Source(kLoad, dtype, nest().inputs.size() - 1);
  }

  // Crosses zero at some element of the loop.
  int32_t AffineSource(Primitive primitive, DType dtype) {
    Affine affine;
    for (const int64_t size : nest().sizes) {
      affine.steps.push_back(random_.Among<int64_t>({-1, -1, 0, 1, 1, 3, -5}));
      affine.base -= affine.steps.back() * random_.Below(size);
    }
    nest().affines.push_back(affine);
    return Source(primitive, dtype, nest().affines.size() - 1);
  }

  int32_t Leaf(DType dtype) {
    std::vector<int32_t> earlier;
    for (int32_t i = 0; i < std::ssize(nest().program.code); ++i) {
      if (TypeOf(i) == dtype) earlier.push_back(i);
    }
    if (!earlier.empty() && random_.OneIn(3)) return random_.Among(earlier);
    if (has_stages_ && random_.OneIn(8)) return Taken(dtype);
    if (dtype == kBool && random_.OneIn(2)) return AffineSource(kMask, dtype);
    if (dtype == kInt64 && random_.OneIn(3)) return AffineSource(kIndex, dtype);
    return random_.OneIn(5) ? Source(kConstant, dtype, random_.Element(dtype, specials_))
                            : Load(dtype);
  }

  int32_t Apply(const Signature& signature, std::array<int32_t, 3> args) {
    if (IsQuantizing(signature.primitive)) {
      args[1] = random_.OneIn(8) ? Load(kFloat32)
                                 : Source(kConstant, kFloat32, random_.Element(kFloat32, false));
      args[2] = Source(kConstant, kInt32, random_.Below(128));
    }
    if (ImmediateFor(signature, random_) != 0 && signature.primitive == kDiv) {
      args[1] =
          loop_.Emit(kOr, signature.result, {args[1], Source(kConstant, signature.result, 1), -1});
    }
    return loop_.Emit(signature.primitive, signature.result, args,
                      ImmediateFor(signature, random_));
  }

  // The sequences that operators on halves and quantized tensors give.
  int32_t WidenedArithmetic(DType dtype, int depth) {
    const bool is_half = kHalfTypes.contains(dtype);
    const Signature widen = {is_half ? kCast : kDequantize, kFloat32, {}};
    const int32_t a = Apply(widen, {Value(dtype, depth), -1, -1});
    const int32_t b = Apply(widen, {Value(dtype, depth), -1, -1});
    int32_t result = loop_.Emit(random_.Among<Primitive>({kAdd, kAdd, kAdd, kSub, kMul, kDiv}),
                                kFloat32, {a, b, -1});
    if (random_.OneIn(3))
      result = loop_.Emit(kMax, kFloat32, {result, Source(kConstant, kFloat32, 0), -1});
    return Apply({is_half ? kCast : kQuantize, dtype, {}}, {result, -1, -1});
  }

  int32_t Value(DType dtype) { return Value(dtype, static_cast<int>(random_.Below(5))); }

  int32_t Value(DType dtype, int depth) {
    if (depth-- == 0 || random_.OneIn(6)) return Leaf(dtype);
    if (random_.OneIn(8)) {
      return loop_.Emit(
          kSelect, dtype,
          {AffineSource(kMask, kBool), Value(dtype, depth), Source(kConstant, dtype, 0)});
    }
    if ((kHalfTypes | DTypeSet{kUInt8, kInt8}).contains(dtype) && random_.OneIn(3)) {
      return WidenedArithmetic(dtype, depth);
    }
    const Signature* signature = nullptr;
    do {
      signature = &Signatures()[random_.Below(std::ssize(Signatures()))];
    } while (signature->result != dtype || signature->primitive > kRound);
    std::array<int32_t, 3> args = {-1, -1, -1};
    for (size_t k = 0; k < signature->operands.size(); ++k)
      args[k] = Value(signature->operands[k], depth);
    return Apply(*signature, args);
  }

  void AddOutput(DType dtype) {
    for (size_t i = 0; i < nest().inputs.size(); ++i) {
      const Access& input = nest().inputs[i];
      if (SizeOf(input.dtype) == SizeOf(dtype) && std::ranges::count(input.strides, 0) == 0 &&
          input.index_reach == 0 &&
          std::ranges::count(loop_.output_offsets, loop_.input_offsets[i]) == 0 &&
          random_.OneIn(4)) {
        nest().outputs.push_back({dtype, input.strides, input.alignment});
        loop_.output_offsets.push_back(loop_.input_offsets[i]);
        return;
      }
    }
    loop_.AddOutput(dtype, RandomStrides(RandomDimensions(false)), Misalignment());
  }

  void AddReducedOutput(int32_t& result) {
    const auto kind = random_.Among<Primitive>({kRowSum, kRowSum, kRowSum, kRowMax, kRowMin});
    std::vector<bool> reduced = RandomDimensions(true);
    reduced[random_.Below(std::ssize(reduced))] = true;
    if (nest().sizes[0] == 1) reduced[0] = false;
    const Strides strides = RandomStrides(reduced);
    loop_.AddOutput(TypeOf(result), strides, Misalignment());
    if (nest().sizes[0] > 1) result = loop_.Reduce(kind, result, strides);
  }

  Random random_;
  bool specials_;
  bool has_stages_ = false;
  std::vector<bool> row_;
  int32_t recent_ = -1;
  LoopCase loop_;
};

}  // namespace

void FillInputs(LoopCase& loop, uint64_t seed, bool specials) {
  Random random(seed);
  for (size_t i = 0; i < loop.nest.inputs.size(); ++i) {
    const Access& input = loop.nest.inputs[i];
    Shape sizes = loop.nest.sizes;
    for (size_t d = 0; d < sizes.size(); ++d) sizes[d] = input.strides[d] == 0 ? 1 : sizes[d];
    Access all = input;
    if (input.index_reach > 0) {
      sizes.insert(sizes.begin(), input.index_reach / input.index_strides[0] + 1);
      all.strides.insert(all.strides.begin(), input.index_strides[0]);
    }
    for (const int64_t offset : ElementOffsets(sizes, all)) {
      Write(loop, i, offset, random.Element(input.dtype, specials));
    }
  }
}

std::vector<LoopCase> PrimitiveCases(int64_t count) {
  std::vector<LoopCase> cases;
  for (const Signature& signature : Signatures()) {
    cases.push_back(PrimitiveCase(signature, count, cases.size()));
  }
  return cases;
}

LoopCase RandomRowProgram(uint64_t seed, int64_t max_elements) {
  return LoopGenerator(seed, max_elements).GenerateInStages(seed);
}

LoopCase RandomLoop(uint64_t seed, int64_t max_elements) {
  return LoopGenerator(seed, max_elements).Generate(seed);
}

}  // namespace doppio::test
