#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"

struct CUstream_st;

namespace doppio {

// The same type as cudaStream_t, without CUDA's headers.
using CudaStream = CUstream_st*;

enum class DeviceType : uint8_t { kCpu, kCuda };

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  bool is_cpu() const { return type == DeviceType::kCpu; }
  auto operator<=>(const Device&) const = default;
};

inline constexpr Device kCpu = {DeviceType::kCpu, 0};
inline constexpr Device kCuda = {DeviceType::kCuda, 0};

// The lowest precision that matrix products and convolutions may use.
enum class Precision : uint8_t { kFp32, kTf32, kFp16, kBf16 };

// Takes "cpu", "cuda" or "cuda:N".
DOPPIO_API Device ParseDevice(std::string_view text);
DOPPIO_API std::ostream& operator<<(std::ostream& out, Device device);
// Why the device cannot be used (no CUDA module, no driver, no such GPU), or "" if it can.
DOPPIO_API std::string WhyUnavailable(Device device);

// The instruction sets that this CPU has and that Doppio was built for, best first.
DOPPIO_API std::vector<std::string> CpuInstructionSets();
// Nets compiled from now on use nothing better than `name`. An empty name lifts the cap.
DOPPIO_API void CapCpuInstructionSet(std::string_view name);

}  // namespace doppio
