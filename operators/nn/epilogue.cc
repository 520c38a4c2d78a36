#include "doppio/operators/nn/epilogue.h"

namespace doppio {

Schema WithEpilogue(Schema schema) {
  return schema.InputList("operands", kAllTypes, "Of the epilogue.")
      .OptionalOutput("Y1")
      .OutputList("results", "Of the epilogue.")
      .OptionalArg(kEpilogue, {ArgumentKind::kInts}, "Set by the runtime: see epilogue.h.");
}

Schema WithPrologue(Schema schema) {
  return schema.OptionalArg(kPrologue, {ArgumentKind::kInts},
                            "Set by the runtime: see epilogue.h.");
}

// The number of results, the results, and then each field of each instruction.
Ints EncodeProgram(const Program& program) {
  Ints numbers = {std::ssize(program.results)};
  numbers.insert(numbers.end(), program.results.begin(), program.results.end());
  for (const auto& [primitive, dtype, args, immediate] : program.code) {
    numbers.insert(numbers.end(), {static_cast<int64_t>(primitive), static_cast<int64_t>(dtype),
                                   args[0], args[1], args[2], static_cast<int64_t>(immediate)});
  }
  return numbers;
}

Program DecodeProgram(const Ints& numbers) {
  size_t place = 0;
  const auto next = [&] { return static_cast<int32_t>(numbers.at(place++)); };
  Program program = {.results = std::vector<int32_t>(next())};
  for (int32_t& result : program.results) result = next();
  while (place < numbers.size()) {
    program.code.push_back({static_cast<Primitive>(next()),
                            static_cast<DType>(next()),
                            {next(), next(), next()},
                            static_cast<uint64_t>(numbers.at(place++))});
  }
  return program;
}

}  // namespace doppio
