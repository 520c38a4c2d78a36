#include "doppio/core/base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <numeric>

namespace doppio {
namespace {

// Insertions, deletions, replacements and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string Escaped(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](size_t at) {
      return at < text.size() ? static_cast<uint8_t>(text[at]) : 0;
    };
    // UTF-8 has a second block of control characters.
    const auto begins_c1 = [&](size_t at) { return byte(at) == 0xC2 && byte(at + 1) >> 5 == 4; };
    const bool is_control = byte(i) < ' ' || byte(i) == 0x7F || begins_c1(i) || begins_c1(i - 1);
    if (is_control && kept.find(text[i]) == std::string_view::npos) {
      std::array<char, 5> escape{};
      std::snprintf(escape.data(), escape.size(), "\\%03o", static_cast<uint8_t>(text[i]));
      escaped += escape.data();
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

std::string Quoted(std::string_view text) {
  std::string marked;
  for (const char c : text) {
    if (c == '"' || c == '\\') marked += '\\';
    marked += c;
  }
  return '"' + Escaped(marked) + '"';
}

std::string DidYouMean(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestName = 200;  // Distances cost the square of the length.
  if (name.size() > kLongestName) return "";
  const std::string lower = Lowercase(name);
  const std::string* nearest = nullptr;
  size_t limit = (name.size() + 1) / 3 + 1;
  for (const std::string& candidate : candidates) {
    if (candidate == name || candidate.size() > 2 * kLongestName) continue;
    if (const size_t distance = EditDistance(lower, Lowercase(candidate)); distance < limit) {
      limit = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? StrCat(" (did you mean ", Quoted(*nearest), "?)") : "";
}

std::string Counted(int64_t count, std::string_view noun) {
  return StrCat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace doppio
