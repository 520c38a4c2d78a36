#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/runtime/options.h"

namespace doppio::tools {

// A blob to feed: from a file, from a literal, or else at random.
struct Input {
  std::string name{};
  std::string file{};
  Tensor literal{};
  std::optional<DType> dtype{};
  Shape shape{};
};

// What the command line asks for. An empty name or path means "not asked for".
struct Request {
  bool help = false;
  bool version = false;
  bool list_ops = false;
  bool describe_model = false;
  std::string describe_op{};

  std::string net{};
  std::string plan{};
  std::string init_net{};
  std::vector<std::string> plugins{};
  std::string cpu_isa{};
  Options options{};  // `outputs` and `keep_all` are what --output says.

  std::vector<std::string> files_of_arrays{};
  std::vector<Input> inputs{};
  std::string output_file{};
  std::string output_folder{};

  bool timed = false;
  int warmup = 0;
  int iter = 1;
  bool run_individual = false;
  std::string report{};
  std::string trace{};

  std::vector<std::string> watch{};
  bool resume = false;
  bool overwrite = false;
  std::string resume_from{};

  bool check = false;
  bool explain = false;
  std::string dot{};

  bool names_outputs() const { return options.keep_all || !options.outputs.empty(); }
  bool saves_outputs() const { return !output_file.empty() || !output_folder.empty(); }
  bool runs_net() const {
    const bool wants_results = names_outputs() || saves_outputs() || timed || iter > 1 ||
                               !report.empty() || !trace.empty();
    return !check && (wants_results || (!explain && dot.empty()));
  }
};

// Takes the arguments after the program's name.
Request ParseFlags(std::span<char* const> arguments);

std::string_view Help();

}  // namespace doppio::tools
