#include "doppio/runtime/io/message.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/syntax_error.h"

namespace doppio::io {
namespace {

namespace pb = google::protobuf;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr int kMaxListSize = 1'000'000;
constexpr size_t kPieceBytes = 64 << 10;

void RequireWithinLimit(uint64_t bytes, std::string_view how_many = "") {
  Require(bytes <= kMaxMessageBytes, "it has ", how_many, bytes,
          " bytes, and protobuf's limit is 2 GiB (", kMaxMessageBytes,
          " bytes); keep large tensors in an npz file");
}

const pb::FieldDescriptor* OverlongList(const pb::Message& message) {
  const pb::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor* field = type.field(i);
    if (field->is_repeated() && message.GetReflection()->FieldSize(message, field) > kMaxListSize) {
      return field;
    }
  }
  return nullptr;
}

void RequireListsWithinLimit(const pb::Message& message) {
  if (const pb::FieldDescriptor* list = OverlongList(message)) {
    Fail("it has more than ", kMaxListSize, " '", list->name(), "' entries, which is the limit");
  }
}

// Protobuf limits the depth only when it reads.
void RequireDepthWithinLimit(const pb::Message& message, int depth = 0) {
  Require(depth <= kMaxMessageDepth, "its messages are nested more than ", kMaxMessageDepth,
          " deep, which is the limit of a file; a net inside a net takes three");
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      RequireDepthWithinLimit(reflection.GetMessage(message, field), depth + 1);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      RequireDepthWithinLimit(reflection.GetRepeatedMessage(message, field, i), depth + 1);
    }
  }
}

// Hands bytes to a parser, and stops early once one of the message's own lists, such as a net's
// operators, is too long. A few bytes an entry would otherwise grow to fill any memory.
class GuardedInput : public pb::io::CopyingInputStream {
 public:
  GuardedInput(std::string_view bytes, const pb::Message& message)
      : rest_(bytes), message_(&message) {}

  int Read(void* buffer, int size) override {
    if (OverlongList(*message_) != nullptr) return -1;
    const size_t count = rest_.copy(static_cast<char*>(buffer), size);
    rest_.remove_prefix(count);
    return static_cast<int>(count);
  }

 private:
  std::string_view rest_;
  const pb::Message* message_;
};

class FirstError : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, pb::io::ColumnNumber column, absl::string_view message) override {
#else
  void AddError(int line, pb::io::ColumnNumber column, const std::string& message) override {
#endif
    if (!error) error = {line, column, std::string(message)};
  }

  std::optional<SyntaxError> error;
};

// Every message with content has such a byte in its binary form, as a tag or a short length.
bool HasControlBytes(std::string_view bytes) {
  return std::ranges::any_of(bytes,
                             [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); });
}

bool ParseBinary(std::string_view bytes, const std::string& file, pb::Message& message) {
  GuardedInput input(bytes, message);
  pb::io::CopyingInputStreamAdaptor stream(&input, kPieceBytes);
  pb::io::CodedInputStream coded(&stream);
  coded.SetRecursionLimit(kMaxMessageDepth);
  const bool parsed = message.ParsePartialFromCodedStream(&coded) && coded.ConsumedEntireMessage();
  At(file, [&] { RequireListsWithinLimit(message); });
  return parsed && message.IsInitialized();
}

// Protobuf rounds a number past its field's range to infinity or to zero.
std::optional<SyntaxError> FindLostNumber(std::string_view text) {
  using Tokens = pb::io::Tokenizer;
  FirstError ignored;
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokens tokens(&stream, &ignored);
  tokens.set_allow_f_after_float(true);
  tokens.set_comment_style(Tokens::SH_COMMENT_STYLE);
  bool is_float32 = false;
  while (tokens.Next()) {
    const Tokens::Token& token = tokens.current();
    if (token.text == ":") {
      const std::string& field = tokens.previous().text;
      is_float32 = field == "f" || field == "floats" || field == "float_data";
    }
    const bool is_number =
        token.type == Tokens::TYPE_FLOAT || (token.type == Tokens::TYPE_INTEGER && is_float32);
    if (!is_number) continue;
    const double wide = Tokens::ParseFloat(token.text);
    const double held = is_float32 ? static_cast<float>(wide) : wide;
    const bool is_zero = token.text.find_first_of("123456789") >= token.text.find_first_of("eE");
    if (std::isinf(held) || (held == 0 && !is_zero)) {
      return SyntaxError{token.line, token.column,
                         StrCat(is_float32 ? "float32" : "float64", " cannot hold ", token.text,
                                "; if ", held, " is meant, write that")};
    }
  }
  return std::nullopt;
}

std::optional<SyntaxError> ParseText(std::string_view text, const std::string& file,
                                     pb::Message& message, Locations* locations) {
  FirstError errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(locations);
  parser.SetRecursionLimit(kMaxMessageDepth);
  GuardedInput input(text, message);
  pb::io::CopyingInputStreamAdaptor stream(&input, kPieceBytes);
  std::ignore = parser.Parse(&stream, &message);
  At(file, [&] { RequireListsWithinLimit(message); });
  return errors.error ? errors.error : FindLostNumber(text);
}

// Caffe2 declares device_type an integer, and would not read its name.
class EnumAsNumber : public pb::TextFormat::FastFieldValuePrinter {
 public:
  void PrintEnum(int32_t value, const std::string& /*name*/,
                 pb::TextFormat::BaseTextGenerator* out) const override {
    PrintInt32(value, out);
  }
};

}  // namespace

std::string ReadMessageBytes(InputFile& file, std::string_view wanted) {
  RequireWithinLimit(file.size().value_or(0));
  RefuseOtherFormats(file.head(), wanted);
  std::string bytes(file.size().value_or(0), '\0');
  bytes.resize(file.Read(bytes.data(), bytes.size()));
  // A pipe has no size.
  std::string piece(kPieceBytes, '\0');
  while (const size_t count = file.Read(piece.data(), piece.size())) {
    RequireWithinLimit(bytes.size() + count, "at least ");
    bytes.append(piece, 0, count);
  }
  return bytes;
}

void ParseMessage(std::string_view bytes, const std::string& file, std::string_view wanted,
                  pb::Message& message, Locations* locations) {
  At(file, [&] {
    RequireWithinLimit(bytes.size());
    RefuseOtherFormats(bytes, wanted);
  });
  const bool may_be_binary = HasControlBytes(bytes);
  if (may_be_binary && ParseBinary(bytes, file, message)) return;
  message.Clear();

  std::string_view text =
      bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  // Protobuf ends a line, and so a comment, only at a line feed.
  std::string with_line_feeds;
  if (text.find('\n') == std::string_view::npos && text.find('\r') != std::string_view::npos) {
    std::ranges::replace(with_line_feeds.assign(text), '\r', '\n');
    text = with_line_feeds;
  }
  const std::optional<SyntaxError> error = ParseText(text, file, message, locations);
  if (!error) return;
  // Text with a stray control character is still well formed up to there.
  if (may_be_binary && message.ByteSizeLong() == 0) {
    Fail(file, ": this is not ", wanted, " as text or as binary. It may be another kind of file, ",
         "damaged, cut short, or nested more than ", kMaxMessageDepth, " messages deep");
  }
  throw Error(Describe(*error, file, text));
}

bool ParseRecord(const std::string& bytes, pb::Message& message) {
  return message.ParsePartialFromString(bytes) && message.IsInitialized();
}

std::string ToBinary(const pb::Message& message) {
  RequireWithinLimit(message.ByteSizeLong());
  return message.SerializeAsString();
}

std::string ToText(const pb::Message& message) {
  pb::TextFormat::Printer printer;
  printer.RegisterFieldValuePrinter(
      DeviceOption::descriptor()->FindFieldByNumber(DeviceOption::kDeviceTypeFieldNumber),
      new EnumAsNumber);
  std::string text;
  std::ignore = printer.PrintToString(message, &text);
  RequireWithinLimit(text.size());
  return text;
}

std::string EncodeFor(const std::filesystem::path& file, const pb::Message& message) {
  RequireListsWithinLimit(message);
  RequireDepthWithinLimit(message);
  RefuseOtherExtensions(file, kNetExtensions);
  return ExtensionOf(file) == ".pb" ? ToBinary(message) : ToText(message);
}

}  // namespace doppio::io
