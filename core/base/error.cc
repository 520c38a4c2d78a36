#include "doppio/core/error.h"

#include <glog/logging.h>

#include <locale>
#include <mutex>
#include <optional>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

std::mutex handler_mutex;
std::function<void(const std::string&)> warning_handler;

}  // namespace

detail::TextStream::TextStream() { imbue(std::locale::classic()); }
detail::TextStream::~TextStream() = default;
std::string detail::TextStream::Take() { return std::move(*this).str(); }

void detail::Append(std::ostream& out, const std::vector<int64_t>& shape) {
  out << '[';
  for (size_t i = 0; i < shape.size(); ++i) out << (i > 0 ? "," : "") << shape[i];
  out << ']';
}

void detail::Piece::AppendText(std::ostream& out, const void* piece) {
  out << static_cast<const char*>(piece);
}

std::string detail::Concatenate(std::initializer_list<Piece> pieces) {
  // Making a stream takes longer than most texts do, so each thread keeps one. A piece may itself
  // make a text, and so may a destructor after the thread's stream has gone.
  thread_local bool is_busy = false;
  thread_local struct Kept {
    ~Kept() { is_busy = true; }
    TextStream stream;
  } kept;
  std::optional<TextStream> own;
  TextStream* const out = std::exchange(is_busy, true) ? &own.emplace() : &kept.stream;
  const std::ios::fmtflags flags = out->flags();
  const std::streamsize precision = out->precision();
  for (const Piece& piece : pieces) piece.append(*out, piece.value);
  std::string text(out->view());
  out->str("");
  out->flags(flags);
  out->precision(precision);
  out->width(0);
  out->fill(' ');
  out->clear();
  is_busy = own.has_value();
  return text;
}

void detail::Throw(std::initializer_list<Piece> pieces) {
  throw Error(Escaped(Concatenate(pieces), "\n"));
}

void Warn(const std::string& text) {
  const std::string message = Escaped(text, "\n");
  std::unique_lock lock(handler_mutex);
  const auto handler = warning_handler;
  lock.unlock();
  if (handler) {
    handler(message);
  } else {
    LOG(WARNING) << message;
  }
}

void SetWarningHandler(std::function<void(const std::string&)> handler) {
  const std::lock_guard lock(handler_mutex);
  warning_handler = std::move(handler);
}

}  // namespace doppio
