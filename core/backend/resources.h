#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "doppio/core/backend/backend.h"
#include "doppio/core/kernel.h"

namespace doppio {

// Notes what a kernel asks for while it is prepared.
class Reservations final : public KernelResources {
 public:
  Reservations(Device device, int threads) : device_(device), threads_(ResolveThreads(threads)) {}

  Device device() const override { return device_; }
  int threads() const override { return threads_; }
  void ReserveScratch(size_t bytes) override { scratch_bytes_ = std::max(scratch_bytes_, bytes); }
  void ReserveCounters(size_t count) override { counters_ = std::max(counters_, count); }

  size_t scratch_bytes() const { return scratch_bytes_; }
  size_t counters() const { return counters_; }

  std::string method;  // As KernelSetup::NoteMethod has it.

 private:
  Device device_;
  int threads_;
  size_t scratch_bytes_ = 0;
  size_t counters_ = 0;
};

}  // namespace doppio
