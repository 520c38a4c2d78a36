#pragma once

#include <cstdint>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"

namespace doppio {

// The one way in which Doppio fails.
class DOPPIO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {
// It writes numbers plainly, whatever locale the program has set.
class DOPPIO_API TextStream final : public std::ostringstream {
 public:
  TextStream();
  ~TextStream() override;
  std::string Take();
};

template <class T>
void Append(std::ostream& out, const T& part) {
  out << part;
}
DOPPIO_API void Append(std::ostream& out, const std::vector<int64_t>& shape);
}  // namespace detail

// Joins anything that a stream prints. A shape reads "[2,3]".
template <class... Parts>
std::string StrCat(const Parts&... parts) {
  detail::TextStream out;
  (detail::Append(out, parts), ...);
  return out.Take();
}

// Throws an Error. Inside an operator, give only the cause and the fix: the runtime adds the place,
// the operator's type and its blobs.
template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw Error(StrCat(parts...));
}

template <class... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Fail(parts...);
}

// " (did you mean X?)" for the candidate that is nearest to `name`, or "" if none is near.
DOPPIO_API std::string DidYouMean(std::string_view name,
                                  const std::vector<std::string>& candidates);

// Warnings go to glog unless a handler is set; an empty handler restores that.
DOPPIO_API void Warn(const std::string& message);
DOPPIO_API void SetWarningHandler(std::function<void(const std::string&)> handler);

}  // namespace doppio
