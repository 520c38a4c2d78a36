#include "doppio/runtime/training/checkpoint_pattern.h"

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <set>
#include <system_error>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

bool Consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

CheckpointPattern::CheckpointPattern(std::string_view text) {
  constexpr int kMaxWidth = 64;
  for (std::string_view rest = text; !rest.empty();) {
    std::string& literal = has_number_ ? after_ : before_;
    if (Consume(rest, "%%")) {
      literal += '%';
    } else if (Consume(rest, "%")) {
      if (Consume(rest, "0") || Consume(rest, ".")) fill_ = '0';
      unsigned width = 0;
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), width);
      rest.remove_prefix(end - rest.data());
      if (!Consume(rest, "ll")) Consume(rest, "l");
      const bool is_number = Consume(rest, "d") || Consume(rest, "i") || Consume(rest, "u");
      Require(is_number && !has_number_ && width <= kMaxWidth &&
                  error != std::errc::result_out_of_range,
              "`db` is ", Quoted(text), "; it may hold one %d or %08d for the count, at most ",
              kMaxWidth, " wide, and %% for a percent sign");
      width_ = static_cast<int>(width);
      has_number_ = true;
    } else {
      literal += rest.front();
      rest.remove_prefix(1);
    }
  }
}

fs::path CheckpointPattern::Format(int64_t count) const {
  if (!has_number_) return before_;
  return StrCat(before_, fill_ == '0' ? std::internal : std::right, std::setfill(fill_),
                std::setw(width_), count, after_);
}

std::vector<fs::path> CheckpointPattern::Files() const {
  std::error_code error;
  if (!has_number_)
    return fs::is_regular_file(before_, error) ? std::vector{Format(0)} : std::vector<fs::path>();
  const fs::path start = before_;
  const std::string prefix = start.filename();
  const std::string suffix = after_.substr(0, after_.find('/'));
  std::set<int64_t, std::greater<>> counts;
  for (fs::directory_iterator entry(start.has_parent_path() ? start.parent_path() : ".", error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view number = name;
    if (!Consume(number, prefix) || !number.ends_with(suffix)) continue;
    number.remove_suffix(suffix.size());
    number.remove_prefix(std::min(number.find_first_not_of(' '), number.size()));
    int64_t count = 0;
    std::from_chars(number.data(), number.data() + number.size(), count);
    std::error_code absent;
    if (fs::exists(Format(count), absent)) counts.insert(count);
  }
  std::vector<fs::path> files;
  files.reserve(counts.size());
  for (const int64_t count : counts) files.push_back(Format(count));
  return files;
}

}  // namespace doppio
