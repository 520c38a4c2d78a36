#include "doppio/tools/common/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio::tools {
namespace {

constexpr const char* kEraseToEnd = "\x1b[K";

std::string Duration(double seconds) {
  constexpr double kLongest = 1e12;
  const int64_t whole = std::llround(std::min(seconds, kLongest));
  const auto two_digits = [](int64_t n) { return StrCat(std::setfill('0'), std::setw(2), n); };
  if (whole < 3600) return StrCat(whole / 60, ':', two_digits(whole % 60));
  return StrCat(whole / 3600, ':', two_digits(whole / 60 % 60), ':', two_digits(whole % 60));
}

std::string WatchedText(const Tensor& tensor) {
  constexpr int64_t kMostShown = 4;
  constexpr int kDigits = 5;
  if (tensor.size() == 0 || tensor.size() > kMostShown ||
      kQuantizedTypes.contains(tensor.dtype())) {
    return StrCat(tensor.spec());
  }
  std::ostringstream out;
  out << std::setprecision(kDigits);
  const auto print = [&](const auto& values) {
    for (size_t i = 0; i < values.size(); ++i) out << (i > 0 ? "," : "") << values[i];
  };
  if (kFloatTypes.contains(tensor.dtype())) {
    print(tensor.Cast(DType::kFloat64).ToVector<double>());
  } else {
    print(tensor.Cast(DType::kInt64).ToVector<int64_t>());
  }
  return std::move(out).str();
}

// A line that wrapped could not be rewritten.
std::string FitToTerminal(std::string text) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 ||
      text.size() < size.ws_col) {
    return text;
  }
  size_t end = size.ws_col - 1;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 character.
  text.resize(end);
  return text;
}

}  // namespace

ProgressLine::ProgressLine(std::vector<std::string> watched)
    : watched_(std::move(watched)), is_terminal_(isatty(STDERR_FILENO) != 0) {}

std::chrono::milliseconds ProgressLine::interval() const {
  using namespace std::chrono_literals;
  return is_terminal_ ? 200ms : 10s;
}

void ProgressLine::Show(const PlanProgress& progress) {
  const bool has_ended = progress.seconds_left == 0.0;
  if (!is_terminal_) {
    // A short run that was asked to show nothing is silent.
    if (!has_ended || !watched_.empty()) std::cerr << Text(progress) + '\n';
    return;
  }
  // The cursor waits at the start, so that what a net prints replaces the line and does not join
  // it.
  std::cerr << FitToTerminal(Text(progress)) + kEraseToEnd + (has_ended ? '\n' : '\r');
  is_open_ = !has_ended;
}

void ProgressLine::End() {
  if (std::exchange(is_open_, false)) std::cerr << '\n';
}

std::string ProgressLine::Text(const PlanProgress& progress) const {
  std::string text;
  for (const PlanProgress::Step& step : progress.steps) {
    text += StrCat(text.empty() ? "" : " > ", step.name.empty() ? "step" : Escaped(step.name), ' ',
                   step.iteration, step.iterations ? StrCat('/', *step.iterations) : "");
  }
  const double rate = progress.iterations_per_second;
  text += StrCat("  ", std::fixed, std::setprecision(rate < 100 ? 2 : 0), rate, " it/s");
  if (progress.seconds_left > 0.0) text += "  " + Duration(*progress.seconds_left) + " left";
  for (const std::string& name : watched_) {
    const auto found = progress.blobs.find(name);
    if (found != progress.blobs.end())
      text += "  " + Escaped(name) + ' ' + WatchedText(found->second);
  }
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

}  // namespace doppio::tools
