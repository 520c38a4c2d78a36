// Chooses the format of a file of tensors.

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/npy.h"
#include "doppio/runtime/io/npz.h"
#include "doppio/runtime/io/numbers.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/picture.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/quantized_arrays.h"
#include "doppio/runtime/io/safetensors.h"
#include "doppio/runtime/io/table.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio {

namespace {

NamedTensors LoadNeededTensors(const std::filesystem::path& file, const io::IsNeeded& is_needed) {
  return io::At(file.native(), [&] {
    if (io::IsTable(file)) {
      NamedTensors columns = io::Table(file).Columns(is_needed);
      for (auto& [name, column] : columns) column = io::Narrowed(column, DType::kFloat32);
      return columns;
    }
    NamedTensors tensors = io::IsSafetensors(file) ? io::ReadSafetensors(file, is_needed)
                                                   : io::ReadNpz(file, is_needed);
    io::JoinQuantized(tensors);
    return tensors;
  });
}

}  // namespace

NamedTensors LoadTensors(const std::filesystem::path& file) {
  return LoadNeededTensors(file, [](const std::string&) { return true; });
}

NamedTensors LoadTensors(const std::filesystem::path& file, const std::set<std::string>& needed) {
  return LoadNeededTensors(file, [&](const std::string& name) { return needed.contains(name); });
}

void SaveTensors(const NamedTensors& tensors, const std::filesystem::path& file) {
  io::At(file.native(), [&] {
    io::RefuseOtherExtensions(file, {".npz", ".zip", ".safetensors", ".csv", ".tsv"});
    const NamedTensors arrays = io::WithQuantizationArrays(tensors);
    io::OutputFile out(file);
    if (io::IsTable(file)) {
      io::WriteTable(tensors, io::ExtensionOf(file) == ".tsv" ? '\t' : ',', out);
    } else if (io::ExtensionOf(file) == ".safetensors") {
      io::WriteSafetensors(arrays, out);
    } else {
      io::WriteNpz(arrays, out);
    }
    out.Commit();
  });
}

Tensor LoadTensor(const std::filesystem::path& file) {
  constexpr std::string_view kWanted = "an npy file or a BlobProto";
  const std::string& place = file.native();
  if (io::IsTable(file))
    return io::At(place, [&] { return io::Narrowed(io::Table(file).Matrix(), DType::kFloat32); });
  io::InputFile input = io::At(place, [&] { return io::InputFile(file); });
  if (input.head().starts_with(io::kNpyMagic)) {
    return io::At(place, [&] { return io::ReadNpy(input); });
  }
  if (io::IsPicture(file, input.head()))
    return io::At(place, [&] { return io::ReadPicture(input); });
  BlobProto proto;
  io::ParseMessage(io::At(place, [&] { return io::ReadMessageBytes(input, kWanted); }), place,
                   kWanted, proto);
  return io::At(place, [&] { return io::FromProto(proto); });
}

void SaveTensor(const Tensor& tensor, const std::filesystem::path& file) {
  if (io::IsTable(file)) return SaveTensors({{"column", tensor}}, file);
  if (io::ExtensionOf(file) == ".png")
    return SaveText(io::At(file.native(), [&] { return io::EncodePng(tensor); }), file);
  if (io::ExtensionOf(file) == ".pb") {
    SaveBlob(file.stem().native(), tensor, file);
    return;
  }
  io::At(file.native(), [&] {
    Require(tensor.defined(), "the tensor holds nothing");
    Require(!kQuantizedTypes.contains(tensor.dtype()), "an npy file would lose the scale and zero ",
            "point of ", tensor.spec(), "; save it as .npz or .pb");
    io::RefuseOtherExtensions(file, {".npy", ".pb", ".png", ".csv", ".tsv"});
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
