#include "doppio/core/arguments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <ostream>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

bool Same(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
bool Same(const Tensor& a, const Tensor& b) { return &a.spec() == &b.spec(); }
template <class T>
bool Same(const T& a, const T& b) {
  return a == b;
}
template <class T>
bool Same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(a, b, [](const T& x, const T& y) { return Same(x, y); });
}

std::string Text(std::monostate) { return "[]"; }
std::string Text(int64_t value) { return std::to_string(value); }
std::string Text(const std::string& value) { return Quoted(value); }
std::string Text(const Tensor& value) { return StrCat(value.spec()); }
std::string Text(const ArgumentValue::NetPointer&) { return "a net"; }
std::string Text(float value) {
  std::array<char, 32> shortest{};
  return {shortest.data(), std::to_chars(shortest.begin(), shortest.end(), value).ptr};
}
template <class T>
std::string Text(const std::vector<T>& values) {
  Strings parts;
  for (const T& value : values) parts.push_back(Text(value));
  return "[" + Join(parts, ", ") + "]";
}

}  // namespace

std::ostream& operator<<(std::ostream& out, ArgumentKind kind) {
  constexpr std::array kFields = {"(none)",  "i", "f",       "s", "ints", "floats",
                                  "strings", "t", "tensors", "n", "nets"};
  return out << kFields[static_cast<size_t>(kind)];
}

bool ArgumentValue::operator==(const ArgumentValue& other) const {
  const auto same = [&]<class T>(const T& value) {
    return Same(value, std::get<T>(other.variant()));
  };
  return kind() == other.kind() && std::visit(same, variant());
}

std::ostream& operator<<(std::ostream& out, const ArgumentValue& value) {
  return out << std::visit([](const auto& held) { return Text(held); }, value.variant());
}

}  // namespace doppio
