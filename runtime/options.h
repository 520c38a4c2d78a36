#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/device.h"

namespace doppio {

struct Options {
  // Overrides every device_option.
  std::optional<Device> device{};
  // Blobs to keep besides the net's external outputs. With neither, every blob is kept.
  std::vector<std::string> outputs{};
  bool keep_all = false;
  // CPU threads for one run; 0 for as many as OpenMP and the container's quota allow.
  int threads = 0;
  // For random operators whose device_option has no random_seed.
  uint64_t seed = 0;
  Precision precision = Precision::kFp32;
  // False runs the operators one by one, in file order.
  bool optimize = true;
  // Called on the caller's thread while it compiles, and before each turn of a loop and each step
  // on the CPU until state is written over. To stop the run, throw: the exception passes through as
  // it is, and leaves the blobs as a fault does.
  std::function<void()> poll{};
  // Outputs that become inputs of the next run, each as "OUTPUT=INPUT". A * on both sides stands
  // for the same text, as in "present.*=past.*". A Predictor keeps them in a State.
  std::vector<std::string> state{};
};

}  // namespace doppio
