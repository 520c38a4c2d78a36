#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::cuda {

// Its arguments are the array of inputs (one null if there are none), the array of outputs and the
// parameters, each by value, then the scratch, counters and status of a KernelCall.
inline constexpr const char* kKernelName = "doppio_loop";

struct Launch {
  int64_t blocks = 0;
  int64_t threads = 0;
  int64_t most_threads = threads;  // That the source allows.
  int resident_blocks = 0;         // On a multiprocessor; 0 leaves it to the assembler.
  int64_t cluster = 1;             // In blocks.
  size_t shared_bytes = 0;
  size_t scratch_bytes = 0;
  size_t counters = 0;
};

struct GeneratedKernel : Launch {
  // Follows Prelude(). It holds the work's structure; every size, stride and constant is among the
  // parameters.
  std::string source{};
  std::vector<uint64_t> parameters{};
  bool has_inputs = true;
};

// A loop as a device function. Its text declares `Parameters`, and `Run`, whose first arguments are
// the inputs, the outputs and those.
struct Function {
  std::string text{};
  std::vector<uint64_t> parameters{};
  Launch launch{};
  bool reduces = false;
};

// Puts a kernel together. Its body sees `inputs.at`, `outputs.at` and the parameters `p`.
class KernelWriter {
 public:
  KernelWriter(size_t inputs, size_t outputs) : inputs_(inputs), outputs_(outputs) {}

  // As `name::Run`, with the parameters `p.name`.
  void Embed(std::string_view name, const Function& function);
  void Parameter(std::string_view name, int64_t value, std::string_view type = "u32");
  void Constant(std::string_view name, int64_t value);
  // Text that comes after the types of the arguments.
  void Define(std::string_view text) { definitions_ += text; }

  GeneratedKernel Finish(std::string_view body, const Launch& launch) &&;

 private:
  size_t inputs_;
  size_t outputs_;
  bool reduces_ = false;
  std::string functions_;
  std::string definitions_;
  std::string fields_;
  std::vector<uint64_t> values_;
};

}  // namespace doppio::cuda
