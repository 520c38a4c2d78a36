#pragma once

// What the readers of nets and of plans share.

#include <string>
#include <string_view>

#include "doppio/core/error.h"
#include "doppio/runtime/io/message.h"

namespace doppio::io {

template <class T>
using List = google::protobuf::RepeatedPtrField<T>;

// Where one message stands in its file. A binary file has no lines.
struct Source {
  const std::string& file;
  const Locations* locations = nullptr;
  int line = 0;

  // Of an entry in one of this message's fields. The index of a field that is no list is -1.
  template <class Message>
  Source Of(int field_number, int index) const {
    if (locations == nullptr) return *this;
    const auto* field = Message::descriptor()->FindFieldByNumber(field_number);
// Debian's protobuf lacks what replaces GetLocation.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return {file, locations->GetTreeForNested(field, index),
            locations->GetLocation(field, index).line + 1};
#pragma GCC diagnostic pop
  }

  std::string place() const {
    return StrCat(file.empty() ? "the net" : file, line > 0 ? ":" + std::to_string(line) : "");
  }
};

// Moves a list that was given under its older name to today's, and returns the number of the field
// that the file used.
template <class T>
int Modernize(List<T>& list, int number, List<T>& older_list, const Source& source,
              std::string_view names = "op, input, output and arg") {
  if (older_list.empty()) return number;
  if (!list.empty()) {
    Fail(source.place(), ": a list is given under both its present and its older name; ",
         "use only ", names);
  }
  list.Swap(&older_list);
  return number + kOlderFieldOffset;
}

}  // namespace doppio::io
