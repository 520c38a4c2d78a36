// LoadNet, ParseNet, SaveNet and ToPrototxt.

#include "doppio/runtime/io/net_file.h"

#include <algorithm>
#include <new>

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/net_proto.h"
#include "doppio/runtime/io/onnx_file.h"
#include "doppio/runtime/io/place.h"

namespace doppio {
namespace io {
namespace {

constexpr std::string_view kNetWanted = "a net";

// Almost any binary message parses as any other, with its fields set aside as unknown or mistaken.
void RequireNetDef(const NetDef& def, const std::string& place) {
  const bool has_unknown_fields = !def.unknown_fields().empty();
  const bool has_operator =
      std::ranges::any_of(def.op(), [](const OperatorDef& op) { return op.has_type(); });
  const bool holds_nets = std::ranges::any_of(def.op(), [](const OperatorDef& op) {
    return op.output_size() > 0 && op.output(0).find('\x12') != std::string::npos;
  });
  Require(!def.has_file(), place,
          ": `file` is for the nets of a plan; functions come with `import`");
  Require(has_operator || !(has_unknown_fields || holds_nets), place,
          ": this is not a net, but a protobuf message of another kind, such as a plan, an ONNX ",
          "model or a Caffe 1 model");
}

void RefuseOnnx(std::string_view head, const std::string& place) {
  Require(!onnx::IsOnnx(head), place,
          ": this is not a net, but looks like an ONNX model; load that with LoadOnnx or ",
          "LoadModel, or give it as --net");
}

// `release_bytes` is called once they are no longer needed.
template <class Function>
Net Parse(std::string_view bytes, const std::string& name, const Function& release_bytes) {
  const std::string place = name.empty() ? "the net" : name;
  RefuseOnnx(bytes, place);
  try {
    NetDef def;
    Locations locations;
    ParseMessage(bytes, place, kNetWanted, def, &locations);
    release_bytes();
    RequireNetDef(def, place);
    return TakeNet(def, &locations, name);
  } catch (const std::bad_alloc&) {
    Fail(place, ": out of memory");
  }
}

}  // namespace

Net ReadNet(InputFile& file, const std::string& name) {
  RefuseOnnx(file.head(), name);
  std::string bytes = At(name, [&] { return ReadMessageBytes(file, kNetWanted); });
  return Parse(bytes, name, [&] { std::string().swap(bytes); });
}

}  // namespace io

Net LoadNet(const std::filesystem::path& file) {
  io::InputFile input = io::At(file.native(), [&] { return io::InputFile(file); });
  return io::ReadNet(input, file.native());
}

Net ParseNet(std::string_view bytes, const std::string& name) {
  return io::Parse(bytes, name, [] {});
}

std::string ToPrototxt(const Net& net) { return io::ToText(io::ToProto(net)); }

void SaveNet(const Net& net, const std::filesystem::path& file) {
  SaveText(io::At(file.native(), [&] { return io::EncodeFor(file, io::ToProto(net)); }), file);
}

}  // namespace doppio
