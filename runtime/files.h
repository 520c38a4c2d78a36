#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/core/tensor.h"

namespace doppio {

// A NetDef, text or binary, whatever the file's name.
DOPPIO_API Net LoadNet(const std::filesystem::path& file);
// The same from memory. Messages call it `name`.
DOPPIO_API Net ParseNet(std::string_view bytes, const std::string& name = "");

// A net, and the init net that writes its weights: run that once, first. An imported net's
// external inputs are the model's inputs in order, and then the weights.
struct Model {
  Net init_net{};
  Net net{};
};

// An ONNX file, with its external data if it has any. docs/onnx.md lists what is supported.
DOPPIO_API Model LoadOnnx(const std::filesystem::path& file);
// The same from memory, where external data is refused. Messages call it `name`.
DOPPIO_API Model ParseOnnx(std::string_view bytes, const std::string& name = "");

// An ONNX file or a NetDef, whatever the file's name. A NetDef comes with its `init`, if any.
// One that neither does nor gives anything is refused.
DOPPIO_API Model LoadModel(const std::filesystem::path& file);

// docs/files.md describes the formats of the next three.
//
// An npy file, Caffe2's BlobProto, a JPEG or PNG picture as uint8 [height, width, 3], or a CSV or
// TSV table as float32 [rows, columns].
DOPPIO_API Tensor LoadTensor(const std::filesystem::path& file);
// An npz file; safetensors, as a file, an index of shards or a folder; or a table's columns. A
// quantized tensor `q` is its integers, with `q.scale`, `q.zero_point` and, if it has an axis,
// `q.axis` beside them. The tensors of safetensors are mapped, and may only be read.
DOPPIO_API NamedTensors LoadTensors(const std::filesystem::path& file);
// The same, but it leaves out an array that Doppio cannot hold, such as text, unless it is needed.
DOPPIO_API NamedTensors LoadTensors(const std::filesystem::path& file,
                                    const std::set<std::string>& needed);

// What SaveNet writes to a text file.
DOPPIO_API std::string ToPrototxt(const Net& net);

// Each of these writes the file whole or leaves it as it was. One that writes a format of its own
// choice refuses a name that promises another, such as "out.xlsx".
// Binary if the name ends in ".pb", else text.
DOPPIO_API void SaveNet(const Net& net, const std::filesystem::path& file);
// By the name: a BlobProto for ".pb", ".png", ".csv", ".tsv", or else npy.
DOPPIO_API void SaveTensor(const Tensor& tensor, const std::filesystem::path& file);
// By the name: ".safetensors", ".csv", ".tsv", or else npz. There and in an npy file, bfloat16 is
// widened to float32: NumPy has no such dtype.
DOPPIO_API void SaveTensors(const NamedTensors& tensors, const std::filesystem::path& file);
// A BlobProto, whatever the file's name.
DOPPIO_API void SaveBlob(const std::string& name, const Tensor& tensor,
                         const std::filesystem::path& file);
// A minidb for TensorProtosDBInput. Record i holds row i of each of the tensors, which agree in
// their first dimension.
DOPPIO_API void SaveRows(const std::vector<Tensor>& columns, const std::filesystem::path& file);
// The bytes as they are.
DOPPIO_API void SaveText(std::string_view text, const std::filesystem::path& file);

// Fails now if saving to `file` later would be refused. It changes nothing.
DOPPIO_API void RequireWritable(const std::filesystem::path& file);

}  // namespace doppio
