// Files that hold one tensor: LoadTensor, SaveTensor and SaveBlob.

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/npy.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio {

Tensor LoadTensor(const std::filesystem::path& file) {
  constexpr std::string_view kWanted = "an npy file or a BlobProto";
  const std::string& place = file.native();
  io::InputFile input = io::At(place, [&] { return io::InputFile(file); });
  if (input.head().starts_with(io::kNpyMagic)) {
    return io::At(place, [&] { return io::ReadNpy(input); });
  }
  BlobProto proto;
  io::ParseMessage(io::At(place, [&] { return io::ReadMessageBytes(input, kWanted); }), place,
                   kWanted, proto);
  return io::At(place, [&] { return io::FromProto(proto); });
}

void SaveTensor(const Tensor& tensor, const std::filesystem::path& file) {
  if (io::ExtensionOf(file) == ".pb") {
    SaveBlob(file.stem().native(), tensor, file);
    return;
  }
  io::At(file.native(), [&] {
    Require(tensor.defined(), "the tensor holds nothing");
    Require(!kQuantizedTypes.contains(tensor.dtype()), "an npy file would lose the scale and zero ",
            "point of ", tensor.spec(), "; save it as .npz or .pb");
    io::RefuseOtherExtensions(file, {".npy"});
    io::OutputFile out(file);
    io::NpyEncoder encoder(tensor);
    for (auto piece = encoder.Next(); !piece.empty(); piece = encoder.Next()) out.Write(piece);
    out.Commit();
  });
}

void SaveBlob(const std::string& name, const Tensor& tensor, const std::filesystem::path& file) {
  const std::string bytes = io::At(file.native(), [&] {
    Require(tensor.defined(), "the tensor holds nothing");
    return io::ToBinary(io::ToBlobProto(name, tensor));
  });
  SaveText(bytes, file);
}

}  // namespace doppio
