#pragma once

#include <memory>

#include "doppio/core/api.h"
#include "doppio/core/tensor.h"

namespace doppio {

// What one stream of a Predictor's calls carries from each to the next: see Options::state. One
// call at a time may use it, and one that fails leaves it as it was.
class DOPPIO_API State {
 public:
  // A copy goes on by itself.
  State(const State& other);
  State& operator=(const State& other);
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  // The next call is as the first was.
  void Reset();
  // By the names of the inputs, on their devices. No call changes these.
  NamedTensors tensors() const;

 private:
  friend class Predictor;
  struct Impl;

  explicit State(std::unique_ptr<Impl> impl);
  Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace doppio
