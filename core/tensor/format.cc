// Prints a tensor as NumPy's str() does with its default options.

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <ostream>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "doppio/core/tensor.h"

namespace doppio {
namespace {

constexpr int64_t kSummaryThreshold = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr int kLineWidth = 75;
constexpr int kMaxFractionDigits = 8;
constexpr int64_t kGap = -1;  // Among the indices that are shown, it stands for "...".

using Words = std::vector<std::string>;

double ValueOf(BFloat16 half) { return std::bit_cast<float>(uint32_t{half.bits} << 16); }

double ValueOf(Float16 half) {
  const int exponent = (half.bits >> 10) & 31;
  const int fraction = half.bits & 1023;
  double value = std::ldexp(exponent == 0 ? fraction : 1024 + fraction, std::max(exponent, 1) - 25);
  if (exponent == 31) value = fraction == 0 ? INFINITY : NAN;
  return (half.bits >> 15) != 0 ? -value : value;
}

double ValueOf(double value) { return value; }

// `precision` is the digits after the point; without it, the fewest that identify the value.
template <class T, class... Precision>
std::string ToChars(T value, std::chars_format format, Precision... precision) {
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value, format, precision...).ptr};
}

double Parse(const std::string& text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// A float element. `shortest` is the decimal number of the fewest digits that rounds to it.
struct Real {
  double exact;
  double shortest;
};

template <class T>
Real RealOf(T element) {
  const double value = ValueOf(element);
  if (!std::isfinite(value) || value == 0) return {value, value};
  if constexpr (std::is_floating_point_v<T>) {
    return {value, Parse(ToChars(element, std::chars_format::scientific))};
  } else {
    const double below = std::abs(value - ValueOf(T{static_cast<uint16_t>(element.bits - 1)}));
    const double next = std::abs(ValueOf(T{static_cast<uint16_t>(element.bits + 1)}) - value);
    const double above = std::isfinite(next) ? next : below;
    for (int digits = 0;; ++digits) {
      const double decimal = Parse(ToChars(value, std::chars_format::scientific, digits));
      const double error = std::abs(decimal) - std::abs(value);
      const double room = (error < 0 ? below : above) / 2;
      const bool wins_ties = element.bits % 2 == 0;
      if (std::abs(error) < room || (std::abs(error) == room && wins_ties)) return {value, decimal};
    }
  }
}

// "-1.25e+03" is "-1", "25" and "e+03".
struct Parts {
  std::string whole;
  std::string fraction;
  std::string exponent;
};

Parts Split(const std::string& text) {
  const size_t exponent = std::min(text.find('e'), text.size());
  const size_t point = std::min(text.find('.'), exponent);
  const size_t fraction = std::min(point + 1, exponent);
  return {text.substr(0, point), text.substr(fraction, exponent - fraction), text.substr(exponent)};
}

Parts ShortParts(Real real, std::chars_format format) {
  const bool is_whole = format == std::chars_format::fixed && real.exact == std::trunc(real.exact);
  Parts parts = Split(ToChars(is_whole ? real.exact : real.shortest, format));
  if (std::ssize(parts.fraction) > kMaxFractionDigits) {
    parts = Split(ToChars(real.exact, format, kMaxFractionDigits));
    parts.fraction.erase(parts.fraction.find_last_not_of('0') + 1);
  }
  return parts;
}

std::string NonFinite(double value) {
  return std::isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
}

// As Python prints a float.
std::string FormatScalar(Real real) {
  if (!std::isfinite(real.exact)) return NonFinite(real.exact);
  const double magnitude = std::abs(real.exact);
  if (magnitude != 0 && (magnitude < 1e-4 || magnitude >= 1e16)) {
    return ToChars(real.shortest, std::chars_format::scientific);
  }
  const std::string text = ToChars(real.shortest, std::chars_format::fixed);
  return text.find('.') == std::string::npos ? text + ".0" : text;
}

std::chars_format ChooseNotation(const std::vector<Real>& reals) {
  double least = INFINITY;
  double most = 0;
  for (const Real& real : reals) {
    if (!std::isfinite(real.exact) || real.exact == 0) continue;
    least = std::min(least, std::abs(real.exact));
    most = std::max(most, std::abs(real.exact));
  }
  const bool wide_range = most >= 1e8 || least < 1e-4 || most / least > 1000;
  return wide_range ? std::chars_format::scientific : std::chars_format::fixed;
}

// With equally many characters after each point, so that aligning the ends aligns the points.
Words FormatReals(const std::vector<Real>& reals) {
  const std::chars_format notation = ChooseNotation(reals);
  size_t fraction_width = 0;
  size_t exponent_width = 0;
  for (const Real& real : reals) {
    if (!std::isfinite(real.exact)) continue;
    const Parts parts = ShortParts(real, notation);
    fraction_width = std::max(fraction_width, parts.fraction.size());
    exponent_width = std::max(exponent_width, parts.exponent.size());
  }
  Words words;
  for (const Real& real : reals) {
    if (!std::isfinite(real.exact)) {
      words.push_back(NonFinite(real.exact));
      continue;
    }
    Parts parts = ShortParts(real, notation);
    if (notation == std::chars_format::scientific) {
      if (parts.fraction.size() < fraction_width) {
        parts = Split(ToChars(real.exact, notation, static_cast<int>(fraction_width)));
      }
      parts.exponent.insert(2, exponent_width - parts.exponent.size(), '0');
    }
    parts.fraction.resize(fraction_width, ' ');
    words.push_back(parts.whole + '.' + parts.fraction + parts.exponent);
  }
  return words;
}

template <class T>
Words FormatElements(const T* data, const std::vector<int64_t>& offsets, bool is_scalar) {
  Words words;
  if constexpr (std::is_same_v<T, bool>) {
    const char* yes = is_scalar ? "True" : " True";
    for (const int64_t offset : offsets) words.emplace_back(data[offset] ? yes : "False");
  } else if constexpr (std::is_integral_v<T>) {
    for (const int64_t offset : offsets) words.push_back(std::to_string(data[offset]));
  } else {
    std::vector<Real> reals;
    reals.reserve(offsets.size());
    for (const int64_t offset : offsets) reals.push_back(RealOf(data[offset]));
    words = is_scalar ? Words{FormatScalar(reals.front())} : FormatReals(reals);
  }
  return words;
}

void AlignRight(Words& words) {
  const size_t width = std::ranges::max(words, {}, &std::string::size).size();
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
}

// For each axis, the indices that are shown.
using Shown = std::vector<std::vector<int64_t>>;

Shown ShownIndices(const Tensor& tensor) {
  Shown shown;
  for (const int64_t size : tensor.shape()) {
    std::vector<int64_t>& indices = shown.emplace_back();
    for (int64_t i = 0; i < size; ++i) {
      if (i == kEdgeItems && size > 2 * kEdgeItems && tensor.size() > kSummaryThreshold) {
        indices.push_back(kGap);
        i = size - kEdgeItems;
      }
      indices.push_back(i);
    }
  }
  return shown;
}

std::vector<int64_t> OffsetsOf(const Shown& shown, const Strides& strides) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < shown.size(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (const int64_t index : shown[axis]) {
        if (index != kGap) longer.push_back(offset + index * strides[axis]);
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

// These two take the words that they print from `next`. `depth` counts the open brackets.
void PrintRow(std::ostream& out, const std::vector<int64_t>& indices, int depth,
              Words::const_iterator& next) {
  std::string line;
  for (const int64_t index : indices) {
    const std::string word = index == kGap ? "..." : *next++;
    if (!line.empty() && 2 * depth + std::ssize(line) + 1 + std::ssize(word) > kLineWidth) {
      out << line.erase(line.find_last_not_of(' ') + 1) << '\n' << std::string(depth, ' ');
      line.clear();
    }
    line += line.empty() ? word : ' ' + word;
  }
  out << line;
}

void PrintBlock(std::ostream& out, std::span<const std::vector<int64_t>> axes, int depth,
                Words::const_iterator& next) {
  out << '[';
  if (axes.size() == 1) {
    PrintRow(out, axes.front(), depth, next);
  } else {
    for (const int64_t index : axes.front()) {
      if (index != 0) out << std::string(axes.size() - 1, '\n') << std::string(depth, ' ');
      if (index == kGap) {
        out << "...";
      } else {
        PrintBlock(out, axes.subspan(1), depth + 1, next);
      }
    }
  }
  out << ']';
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "None";
  if (tensor.size() == 0) return out << "[]";
  const Tensor host = tensor.To(kCpu);
  const Shown shown = ShownIndices(host);
  Words words = VisitDType(host.dtype(), [&]<class T>(T) {
    return FormatElements(host.data<T>(), OffsetsOf(shown, host.strides()), host.rank() == 0);
  });
  if (host.rank() == 0) return out << words.front();
  AlignRight(words);
  auto next = words.cbegin();
  PrintBlock(out, shown, 1, next);
  return out;
}

}  // namespace doppio
