#pragma once

// An ONNX file as plain data.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/arguments.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::onnx {

inline constexpr int kText = 8;  // Of TensorProto.DataType.

// Those that Doppio holds in 8 bits.
inline constexpr int kUInt4 = 21;
inline constexpr int kInt4 = 22;

struct GraphDef;

struct TensorDef {
  std::string name{};
  int64_t data_type = 0;
  Tensor tensor{};  // Undefined if Doppio has no dtype for it.
  Strings texts{};  // If it is a vector of them.
};

// It has one of these, or none if it is of a kind that no supported operator takes.
struct AttributeDef {
  std::optional<ArgumentValue> value{};
  std::optional<TensorDef> tensor{};
  std::shared_ptr<const GraphDef> graph{};
  std::string reference{};  // To an attribute of the function that the node is in.
};

using AttributeDefs = std::map<std::string, AttributeDef, std::less<>>;

struct NodeDef {
  std::string type{};  // With its domain in front, unless that is ONNX's own.
  std::string domain{};
  std::string name{};
  Strings inputs{};  // An empty name stands for one that is left out.
  Strings outputs{};
  AttributeDefs attributes{};
};

struct ValueDef {
  std::string name{};
  bool is_tensor = true;
  bool is_list_of_maps = false;
  bool is_optional = false;
  int64_t data_type = 0;         // 0 if it is not declared.
  std::optional<Shape> shape{};  // A symbolic size is -1.
  Strings size_names{};          // For each dimension; empty where it has none.
};

struct GraphDef {
  std::string name{};
  std::vector<NodeDef> nodes{};
  std::vector<TensorDef> initializers{};
  std::vector<ValueDef> inputs{};
  std::vector<ValueDef> outputs{};
};

// The version of each domain. ONNX's own is "".
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct FunctionDef {
  GraphDef body{};
  AttributeDefs defaults{};
  Opsets opsets{};
};

struct ModelDef {
  GraphDef graph{};
  Opsets opsets{};
  std::map<std::string, FunctionDef, std::less<>> functions{};  // By the type of their nodes.
  Strings metadata{};                                           // Keys and values, in turn.
};

// For a number of ONNX's TensorProto.DataType, which are not Caffe2's.
std::optional<DType> DTypeOfOnnx(int64_t data_type);
std::string_view NameOfOnnxType(int64_t data_type);

// A model begins with its IR version, where a NetDef has no integer and text has no such byte.
inline bool IsOnnx(std::string_view head) { return head.starts_with('\x08'); }

// The errors of these leave out the file's name. External data is read from beside `path`.
ModelDef ReadModel(io::InputFile& file, const std::filesystem::path& path);
ModelDef ParseModel(std::string_view bytes);

}  // namespace doppio::onnx
