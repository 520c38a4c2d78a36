#include "doppio/runtime/io/onnx_wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <exception>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "doppio/runtime/io/message.h"

#include "doppio/core/tensor/mapped.h"

namespace doppio::onnx {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

constexpr int kWirePieceBytes = 64 << 10;

// Keeps an Error from passing through protobuf, which sees only that the bytes end.
class Input {
 public:
  explicit Input(ReadFunction read)
      : source_(std::move(read)), stream_(&source_, kWirePieceBytes) {}

  pb::io::ZeroCopyInputStream* stream() { return &stream_; }

  void RequireWhole(bool is_whole) const {
    if (source_.error) std::rethrow_exception(source_.error);
    Require(is_whole, "this is not a whole ONNX model. It may be another kind of file, damaged, ",
            "cut short, or nested more than ", io::kMaxMessageDepth, " messages deep");
  }

 private:
  struct Source : pb::io::CopyingInputStream {
    explicit Source(ReadFunction function) : read(std::move(function)) {}

    int Read(void* buffer, int size) override {
      try {
        return static_cast<int>(read(buffer, size));
      } catch (const Error&) {
        error = std::current_exception();
        return -1;
      }
    }

    ReadFunction read;
    std::exception_ptr error;
  };

  Source source_;
  pb::io::CopyingInputStreamAdaptor stream_;
};

class Parser {
 public:
  Parser(ReadFunction read, int size, pb::Arena& arena)
      : input_(std::move(read)), coded_(input_.stream()), arena_(arena) {
    std::ignore = coded_.PushLimit(size);
  }

  Messages Run() {
    Messages messages = {onnx_file::Model::default_instance().New(&arena_)};
    ParseExcept(*messages.model, onnx_file::Model::kGraphFieldNumber, [&] {
      onnx_file::Graph& graph = *messages.model->mutable_graph();
      ParseExcept(graph, onnx_file::Graph::kInitializerFieldNumber, [&] {
        Tensor& bytes = messages.raw_data.emplace_back();
        ParseExcept(*graph.add_initializer(), onnx_file::Tensor::kRawDataFieldNumber,
                    [&] { bytes = ReadRest(); });
      });
    });
    return messages;
  }

 private:
  Tensor ReadRest() {
    const int size = coded_.BytesUntilLimit();
    if (size == 0) return {};
    Tensor bytes({DType::kUInt8, {size}});
    input_.RequireWhole(coded_.ReadRaw(bytes.raw_data(), size));
    return PagedOut(bytes);
  }

  // Reads a message up to the stream's limit, but has `take` read each value of one field.
  void ParseExcept(pb::MessageLite& message, int field, const std::function<void()>& take) {
    std::string others;
    {
      pb::io::StringOutputStream sink(&others);
      pb::io::CodedOutputStream copy(&sink);
      while (const uint32_t tag = coded_.ReadTag()) {
        if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
          input_.RequireWhole(Wire::SkipField(&coded_, tag, &copy));
          continue;
        }
        int size = 0;
        input_.RequireWhole(coded_.ReadVarintSizeAsInt(&size) && 0 <= size &&
                            size <= coded_.BytesUntilLimit());
        const auto limit = coded_.PushLimit(size);
        take();
        input_.RequireWhole(coded_.BytesUntilLimit() == 0);
        coded_.PopLimit(limit);
      }
    }
    input_.RequireWhole(coded_.ConsumedEntireMessage());
    Merge(others, message);
  }

  // Stops once the messages far outgrow their bytes: an empty node takes two bytes of a file, and
  // a hundred times that of memory.
  void Merge(std::string_view bytes, pb::MessageLite& message) {
    constexpr uint64_t kAllowance = uint64_t{512} << 20;
    Input input([&](void* to, size_t wanted) {
      Require(arena_.SpaceAllocated() <= kAllowance + 8 * bytes_merged_,
              "it has millions of nodes or other entries, which is past the limit");
      const size_t count = bytes.copy(static_cast<char*>(to), wanted);
      bytes.remove_prefix(count);
      bytes_merged_ += count;
      return count;
    });
    pb::io::CodedInputStream coded(input.stream());
    input.RequireWhole(message.MergeFromCodedStream(&coded) && coded.ConsumedEntireMessage());
  }

  Input input_;
  pb::io::CodedInputStream coded_;
  pb::Arena& arena_;
  uint64_t bytes_merged_ = 0;
};

}  // namespace

Messages ParseMessages(ReadFunction read, int size, pb::Arena& arena) {
  return Parser(std::move(read), size, arena).Run();
}

}  // namespace doppio::onnx
