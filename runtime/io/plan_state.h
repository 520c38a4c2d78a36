#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace doppio::io {

// The message PlanState of proto/checkpoint.proto, as plain data.
struct SavedState {
  struct Step {
    std::string name{};
    int parts = 0;
    int64_t iteration = 0;
    int next_part = 0;
    bool stopped = false;
  };
  struct Blob {
    std::string name{};
    int scope = 0;
    std::string key{};
    bool is_bfloat16 = false;
    std::string first_spec{};
  };
  struct Reader {
    std::string name{};
    int scope = 0;
    int64_t rows_read = 0;
    std::string source{};
  };

  struct Operator {
    int net = 0;
    int index = 0;
    std::string type{};
    std::string state{};
  };

  int64_t nets_run = 0;
  int64_t run_start = 0;
  int64_t last_start = 0;
  std::vector<Step> steps{};
  std::vector<int64_t> run_numbers{};
  std::vector<Blob> blobs{};
  std::vector<Reader> readers{};
  std::vector<Operator> operators{};
};

std::string EncodeState(const SavedState& state);
// Fails on a version that this Doppio does not know.
SavedState DecodeState(const std::string& bytes);

}  // namespace doppio::io
