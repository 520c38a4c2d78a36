// LoadOnnx, ParseOnnx and LoadModel.

#include "doppio/runtime/io/net_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/transforms/onnx/importer.h"

namespace doppio {
namespace {

io::InputFile Open(const std::filesystem::path& file) {
  return io::At(file.native(), [&] { return io::InputFile(file); });
}

Model ReadOnnx(io::InputFile& input, const std::filesystem::path& file) {
  return io::At(file.native(), [&] {
    const onnx::ModelDef model = onnx::ReadModel(input, file);
    return onnx::Importer(model, file.native()).Run();
  });
}

}  // namespace

Model LoadOnnx(const std::filesystem::path& file) {
  io::InputFile input = Open(file);
  return ReadOnnx(input, file);
}

Model ParseOnnx(std::string_view bytes, const std::string& name) {
  return io::At(name.empty() ? "the model" : name, [&] {
    const onnx::ModelDef model = onnx::ParseModel(bytes);
    return onnx::Importer(model, name).Run();
  });
}

Model LoadModel(const std::filesystem::path& file) {
  io::InputFile input = Open(file);
  if (onnx::IsOnnx(input.head())) return ReadOnnx(input, file);
  Net net = io::ReadNet(input, file.native());
  const bool is_meant_to_be_empty = std::filesystem::is_character_file(file);  // /dev/null
  Require(!net.operators.empty() || !net.external_outputs.empty() || is_meant_to_be_empty,
          file.native(), " has no operators; it may be empty, or cut short");
  const auto init = net.arguments.find(io::kOwnInitNet);
  if (init == net.arguments.end() || init->second.kind() != ArgumentKind::kNet)
    return {.net = std::move(net)};
  Net init_net = *net.arguments.extract(init).mapped().as<ArgumentValue::NetPointer>();
  return {std::move(init_net), std::move(net)};
}

}  // namespace doppio
