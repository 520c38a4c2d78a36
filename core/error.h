#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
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
void Append(std::ostream& out, const T& piece) {
  out << piece;
}
DOPPIO_API void Append(std::ostream& out, const std::vector<int64_t>& shape);

// One piece of a message. Its type is erased, so that a check compiles to little code.
struct Piece {
  template <class T>
  Piece(const T& piece) : value(&piece), append(&AppendAs<T>) {}
  Piece(const char* piece) : value(piece), append(&AppendText) {}
  // Such as std::fixed.
  using Manipulator = std::ios_base&(std::ios_base&);
  Piece(Manipulator& piece)
      : value(reinterpret_cast<const void*>(&piece)),
        append([](std::ostream& out, const void* function) {
          out << reinterpret_cast<Manipulator*>(const_cast<void*>(function));
        }) {}

  template <class T>
  static void AppendAs(std::ostream& out, const void* piece) {
    Append(out, *static_cast<const T*>(piece));
  }
  DOPPIO_API static void AppendText(std::ostream& out, const void* piece);

  const void* value;
  void (*append)(std::ostream&, const void*);
};

DOPPIO_API std::string Concatenate(std::initializer_list<Piece> pieces);
[[noreturn, gnu::cold]] DOPPIO_API void Throw(std::initializer_list<Piece> pieces);
}  // namespace detail

// Joins anything that a stream prints. A shape reads "[2,3]".
template <class... Pieces>
std::string StrCat(const Pieces&... pieces) {
  return detail::Concatenate({detail::Piece(pieces)...});
}

// Throws an Error. Inside an operator, give only the cause and the fix: the runtime adds the place,
// the operator's type and its blobs.
template <class... Pieces>
[[noreturn]] void Fail(const Pieces&... pieces) {
  detail::Throw({detail::Piece(pieces)...});
}

template <class... Pieces>
void Require(bool condition, const Pieces&... pieces) {
  if (!condition) detail::Throw({detail::Piece(pieces)...});
}

// A vector whose operator[] fails past its end.
template <class T>
class CheckedList : public std::vector<T> {
 public:
  using std::vector<T>::vector;
  CheckedList(std::vector<T> items) : std::vector<T>(std::move(items)) {}

  const T& operator[](size_t index) const { return this->data()[Checked(index)]; }
  T& operator[](size_t index) { return this->data()[Checked(index)]; }

 private:
  size_t Checked(size_t index) const {
    Require(index < this->size(), "its definition reads item ", static_cast<int64_t>(index),
            " of a list of ", this->size(), ", such as an optional input that is not given");
    return index;
  }
};

// " (did you mean X?)" for the candidate that is nearest to `name`, or "" if none is near.
DOPPIO_API std::string DidYouMean(std::string_view name,
                                  const std::vector<std::string>& candidates);

// Warnings go to glog unless a handler is set; an empty handler restores that.
DOPPIO_API void Warn(const std::string& text);
DOPPIO_API void SetWarningHandler(std::function<void(const std::string&)> handler);

}  // namespace doppio
