#include "doppio/tools/net_runner/reports.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

namespace doppio::tools {
namespace {

using Json = nlohmann::json;

// Not getrusage, whose figure includes the peak of the process that started this one.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

// A name or a path need not be valid UTF-8.
std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

int TrackOf(Device device) { return device.is_cpu() ? 1 : 2 + device.index; }

}  // namespace

std::string Report(const Request& request, Device device, const Timing& timing) {
  Json report = {{"net", request.net},
                 {"device", StrCat(device)},
                 {"warmup", request.warmup},
                 {"iter", request.iter},
                 {"mean_us", timing.mean_us},
                 {"prepare_ms", timing.prepare_ms},
                 {"first_result_ms", timing.first_result_ms},
                 {"peak_rss_bytes", PeakResidentBytes()}};
  for (const StepTime& step : timing.mean_steps) {
    report["steps"].push_back({{"name", step.name},
                               {"operators", step.operators},
                               {"device", StrCat(step.device)},
                               {"mean_us", step.duration_us},
                               {"bytes", step.bytes}});
  }
  return Dump(report);
}

std::string Trace(const std::vector<StepTime>& steps) {
  Json events = Json::array();
  std::set<Device> devices;
  for (const StepTime& step : steps) {
    if (devices.insert(step.device).second) {
      events.push_back({{"ph", "M"},
                        {"name", "thread_name"},
                        {"pid", 1},
                        {"tid", TrackOf(step.device)},
                        {"args", {{"name", StrCat(step.device)}}}});
    }
    events.push_back({{"ph", "X"},
                      {"name", step.name},
                      {"pid", 1},
                      {"tid", TrackOf(step.device)},
                      {"ts", step.start_us},
                      {"dur", step.duration_us},
                      {"args", {{"operators", step.operators}, {"bytes", step.bytes}}}});
  }
  return Dump({{"displayTimeUnit", "ns"}, {"traceEvents", events}});
}

}  // namespace doppio::tools
