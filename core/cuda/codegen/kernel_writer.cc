#include "doppio/core/cuda/codegen/kernel_writer.h"

#include <algorithm>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

// CUDA's limit on a kernel's arguments, in 8-byte words, less scratch, counters and status.
constexpr size_t kMostArgumentWords = 32764 / 8 - 3;

constexpr std::string_view kFolds =
#include "folds.inc"
    ;

}  // namespace

void KernelWriter::Embed(std::string_view name, const Function& function) {
  functions_ += StrCat("namespace ", name, " {\n", function.text, "}\n");
  fields_ += StrCat("  ", name, "::Parameters ", name, ";\n");
  values_.insert(values_.end(), function.parameters.begin(), function.parameters.end());
  reduces_ |= function.reduces;
}

void KernelWriter::Parameter(std::string_view name, int64_t value, std::string_view type) {
  fields_ += StrCat("  alignas(8) ", type, " ", name, ";\n");
  values_.push_back(static_cast<uint64_t>(value));
}

void KernelWriter::Constant(std::string_view name, int64_t value) {
  functions_ += StrCat("constexpr int ", name, " = ", value, ";\n");
}

GeneratedKernel KernelWriter::Finish(std::string_view body, const Launch& launch) && {
  const size_t inputs = std::max<size_t>(inputs_, 1);
  const size_t words = inputs + outputs_ + values_.size();
  Require(words <= kMostArgumentWords, "a GPU kernel cannot take ", inputs_, " inputs and ",
          outputs_, " outputs: they need ", words, " arguments, and CUDA allows ",
          kMostArgumentWords, "; split the operator in two");
  Require(launch.blocks <= INT32_MAX,
          "a loop is too large for the GPU, which would run out of memory or of blocks");
  std::string source = StrCat(
      reduces_ ? kFolds : "", functions_, "struct Inputs { const void* at[", inputs, "]; };\n",
      "struct Outputs { void* at[", outputs_, "]; };\n", "struct Parameters {\n", fields_, "};\n",
      definitions_, "extern \"C\" __global__ void __launch_bounds__(", launch.most_threads,
      launch.resident_blocks > 0 ? StrCat(", ", launch.resident_blocks) : "", ") ", kKernelName,
      "(\n    const Inputs inputs, const Outputs outputs, const Parameters p,\n",
      "    void* scratch, u32* counters, i32* status) {\n", body, "}\n");
  return {launch, std::move(source), std::move(values_), inputs_ > 0};
}

}  // namespace doppio::cuda
