#pragma once

// Protobuf messages to and from bytes, as text or binary.

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// Where each field of a text message stands.
using Locations = google::protobuf::TextFormat::ParseInfoTree;

inline constexpr int64_t kMaxMessageBytes = INT32_MAX;  // Protobuf's own limit.
// A net inside a net is three messages down: operator, argument, net.
inline constexpr int kMaxMessageDepth = 100;
// In doppio.proto, the older name of field N is field N + 1000.
inline constexpr int kOlderFieldOffset = 1000;

// The rest of a file that should hold one message. Messages call that `wanted`: "a net".
std::string ReadMessageBytes(InputFile& file, std::string_view wanted);

// Tells text from binary by the bytes. Unlike the others here, its errors begin with the place:
// `file`, and in text the line and column.
void ParseMessage(std::string_view bytes, const std::string& file, std::string_view wanted,
                  google::protobuf::Message& message, Locations* locations = nullptr);

// Binary only. Unlike ParseFromString, it logs nothing when a required field is missing.
bool ParseRecord(const std::string& bytes, google::protobuf::Message& message);

std::string ToBinary(const google::protobuf::Message& message);
std::string ToText(const google::protobuf::Message& message);
// Binary for a ".pb" file, else text. It refuses what ParseMessage would not read back.
std::string EncodeFor(const std::filesystem::path& file, const google::protobuf::Message& message);

}  // namespace doppio::io
