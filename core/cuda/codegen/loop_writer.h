#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/core/error.h"

namespace doppio::cuda {

// A variable of the generated code that counts from 0 to `size`.
struct Coordinate {
  std::string name;
  int64_t size;
};

// Asking for no more threads than this on a multiprocessor leaves each 64 registers. Unless it is
// told, the assembler aims for half as many, and makes loads wait for one another.
inline constexpr int kResidentThreads = 1024;

// Writes the text of a loop's function, and collects its parameters. In that text `Index` is the
// unsigned type of all index arithmetic, which wraps, and `Offset` is the signed type of its
// results.
class LoopWriter {
 public:
  explicit LoopWriter(const LoopNest& nest);

  const LoopNest& nest() const { return nest_; }

  template <class... Parts>
  void Line(const Parts&... parts) {
    Append(StrCat(parts...));
  }

  // Returns the expression for a value that is given at launch. One name stands for one value.
  std::string Parameter(const std::string& name, int64_t value, std::string_view type = "Index");

  // The coordinate of a dimension of the nest: "c0", "c1" and so on.
  Coordinate CoordinateOf(int dimension) const;
  // Defines the coordinates, outermost first, of a row-major position among them.
  void Unflatten(std::string_view position, std::span<const Coordinate> coordinates);

  // What one step along a dimension adds to `function`, whose parameters start with `name`.
  std::string Step(const std::string& name, const Affine& function, int dimension);
  // Its value at the coordinates that are in scope.
  std::string Value(const std::string& name, const Affine& function);

  Function Finish(
      const Launch& launch,
      std::string_view more_arguments = "u32 block, void* scratch, u32* counters, i32* status") &&;

 private:
  void Append(std::string_view line);
  std::string Quotient(std::string_view dividend, const Coordinate& divisor);

  const LoopNest& nest_;
  int index_bits_;
  std::string body_;
  int depth_ = 1;
  std::string fields_;
  std::set<std::string> names_;
  std::vector<uint64_t> values_;
};

}  // namespace doppio::cuda
