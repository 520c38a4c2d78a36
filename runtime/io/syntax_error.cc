#include "doppio/runtime/io/syntax_error.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/message.h"

namespace doppio::io {
namespace {

constexpr size_t kTabWidth = 8;  // As protobuf counts columns.
constexpr size_t kExcerptWidth = 100;

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The text between the index-th pair of double quotes.
std::string BetweenQuotes(std::string_view text, int index) {
  for (int i = 0; i <= 2 * index; ++i) text.remove_prefix(text.find('"') + 1);
  return std::string(text.substr(0, text.find('"')));
}

std::string ExplainUnknownField(const std::string& type_name, const std::string& field) {
  const auto* type =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type_name);
  if (type == nullptr) return StrCat("there is no field '", field, "'");
  std::string cause = StrCat(type->name(), " has no field '", field, "'");
  if (type->name() == "NetDef") {
    if (field == "layer" || field == "layers" || field == "input" || field == "input_shape") {
      return cause +
             ". If this is a Caffe 1 model, convert it with Caffe2's caffe_translator.py; " +
             "a net has `op { ... }` and `external_input`";
    }
    if (field == "network" || field == "execution_step")
      return cause + "; this is a plan, not a net: run it with --plan";
  }
  std::vector<std::string> fields;
  for (int i = 0; i < type->field_count(); ++i) {
    if (type->field(i)->number() >= kOlderFieldOffset) continue;
    fields.emplace_back(type->field(i)->name());
  }
  const std::string suggestion = DidYouMean(field, fields);
  return suggestion.empty() ? StrCat(cause, "; its fields are ", Join(fields, ", "))
                            : cause + suggestion;
}

// Of a value that follows a comma, where a field's name should.
std::string ExplainStrayValue(std::string_view before, std::string_view value) {
  const size_t colon = before.rfind(':');
  const std::string_view key = before.substr(0, colon);
  const std::string_view field = key.substr(key.find_last_of(" \t{") + 1);
  const bool is_fraction =
      before.ends_with(',') && std::isdigit(static_cast<unsigned char>(value[0])) != 0;
  if (field == "f" && is_fraction)
    return "a number has a decimal comma; write it with a point, as in 0.5";
  return StrCat("several values need brackets, as in ",
                field.empty() || colon == std::string_view::npos ? "ints" : Escaped(field),
                ": [a, b]",
                field == "floats" && is_fraction ? "; and a decimal takes a point" : "");
}

std::string Explain(const std::string& message, std::string_view before, bool at_end) {
  constexpr std::string_view kNoField = "Expected identifier, got: ";
  const size_t last = before.find_last_not_of(" \t\r\n");
  if (message.starts_with(kNoField) && message.size() > kNoField.size() && !at_end &&
      last != std::string_view::npos && before[last] == ',' &&
      !Contains("],}", message.substr(kNoField.size())))
    return ExplainStrayValue(before, std::string_view(message).substr(kNoField.size()));
  if (message.starts_with("Expected \",\", found") && !at_end && !Contains(message, "found \"]\""))
    return "a list lacks its closing bracket ], or a comma between two values";
  if (Contains(message, "has no field named")) {
    return ExplainUnknownField(BetweenQuotes(message, 0), BetweenQuotes(message, 1));
  }
  if (Contains(message, "too deep")) {
    return StrCat("messages are nested more than ", kMaxMessageDepth, " deep, which is the limit");
  }
  if (Contains(message, "non ascii")) {
    return "a character outside ASCII, such as a curly quote or a no-break space, stands outside a "
           "string; retype it";
  }
  if (at_end) return "the file ends too soon; a closing brace or quote may be missing";
  if (Contains(message, "control characters") || Contains(message, "end of string")) {
    return "a control character, such as a zero byte or a colour code, is here; delete it";
  }
  if (message.ends_with("got: ]") || message.ends_with("got: ,") ||
      message.ends_with("found \"]\"."))
    return "a comma has no value after it; delete the comma";
  if (message.starts_with("Expected string")) return message + "; put it in quotes";
  if (message.starts_with("Expected integer")) {
    return message + "; `i` and `ints` take whole numbers, with 0 and 1 for booleans";
  }
  if (message == "Expected identifier, got: /") return "a comment begins with #";
  return message;
}

// From that line to the end of the text.
std::string_view FromLine(std::string_view text, int line) {
  for (int i = 0; i < line; ++i) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  return text;
}

size_t OffsetOfColumn(std::string_view line, size_t column) {
  size_t offset = 0;
  for (size_t at = 0; at < column && offset < line.size(); ++offset) {
    at += line[offset] == '\t' ? kTabWidth - at % kTabWidth : 1;
  }
  return offset;
}

// The part of the line around `offset`, with a mark under it.
std::string Excerpt(std::string_view line, size_t offset) {
  const size_t start = offset - std::min(offset, kExcerptWidth * 3 / 4);
  std::string shown(line.substr(start, kExcerptWidth));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  return StrCat("\n  ", shown, "\n  ", std::string(offset - start, ' '), "^");
}

}  // namespace

std::string Describe(const SyntaxError& error, const std::string& file, std::string_view text) {
  if (error.line < 0) return StrCat(file, ": ", error.message);
  const std::string_view rest = FromLine(text, error.line);
  const std::string_view line = rest.substr(0, rest.find('\n'));
  const size_t offset = OffsetOfColumn(line, error.column);
  return StrCat(file, ":", error.line + 1, ":", offset + 1, ": ",
                Explain(error.message, text.substr(0, text.size() - rest.size() + offset),
                        offset == rest.size()),
                line.empty() ? "" : Excerpt(line, offset));
}

}  // namespace doppio::io
