#include "doppio/core/device.h"

#include <charconv>
#include <ostream>

#include "doppio/core/backend/backend.h"
#include "doppio/core/base/text.h"

namespace doppio {

Device ParseDevice(std::string_view text) {
  const std::string name = Lowercase(text);
  if (name == "cpu") return kCpu;
  if (name == "cuda") return kCuda;
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    Device device = kCuda;
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kPrefix.size(), end, device.index);
    if (parsed.ec == std::errc() && parsed.ptr == end && device.index >= 0) return device;
  }
  Fail("unknown device ", Quoted(text), "; use cpu, cuda or cuda:N");
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return device.is_cpu() ? out << "cpu" : out << "cuda:" << device.index;
}

std::string WhyUnavailable(Device device) {
  try {
    if (!device.is_cpu()) GetGpu(device.index);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace doppio
