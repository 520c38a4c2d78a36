#include "doppio/runtime/io/onnx_file.h"

#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/onnx_tensor.h"
#include "doppio/runtime/io/onnx_wire.h"

namespace doppio::onnx {
namespace {

namespace pb = google::protobuf;

constexpr std::string_view kModelWanted = "an ONNX model";

std::string Domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string QualifiedType(const std::string& domain, const std::string& name,
                          const std::string& overload) {
  return Escaped((Domain(domain).empty() ? name : domain + '.' + name) +
                 (overload.empty() ? "" : ':' + overload));
}

Opsets OpsetsOf(const pb::RepeatedPtrField<onnx_file::Opset>& imports) {
  Opsets opsets;
  for (const onnx_file::Opset& opset : imports) {
    int64_t& version = opsets[Domain(opset.domain())];
    version = std::max(version, opset.version());
  }
  return opsets;
}

ValueDef ValueDefOf(const onnx_file::ValueInfo& proto) {
  const onnx_file::Type& type = proto.type();
  ValueDef value = {.name = proto.name(),
                    .is_tensor = !type.has_sequence_type() && !type.has_map_type() &&
                                 !type.has_sparse_tensor_type() && !type.has_optional_type(),
                    .is_list_of_maps = type.sequence_type().elem_type().has_map_type(),
                    .is_optional = type.has_optional_type(),
                    .data_type = type.tensor_type().elem_type()};
  if (!type.tensor_type().has_shape()) return value;
  Shape& shape = value.shape.emplace();
  for (const onnx_file::Type::Dimension& dimension : type.tensor_type().shape().dim()) {
    shape.push_back(dimension.has_dim_value() ? std::max<int64_t>(dimension.dim_value(), -1) : -1);
    value.size_names.push_back(dimension.dim_param());
  }
  return value;
}

// A writer of proto3 leaves out a zero, so the declared kind counts before the fields do.
std::optional<ArgumentValue> PlainValue(const onnx_file::Attribute& proto) {
  enum Kind : uint8_t { kUnsaid, kFloat, kInt, kString, kFloats = 6, kInts, kStrings };
  const auto is = [&](Kind kind, bool has_field) {
    return proto.type() == kind || (proto.type() == kUnsaid && has_field);
  };
  if (is(kFloat, proto.has_f())) return proto.f();
  if (is(kInt, proto.has_i())) return proto.i();
  if (is(kString, proto.has_s())) return proto.s();
  if (is(kFloats, proto.floats_size() > 0))
    return Floats(proto.floats().begin(), proto.floats().end());
  if (is(kInts, proto.ints_size() > 0)) return Ints(proto.ints().begin(), proto.ints().end());
  if (is(kStrings, proto.strings_size() > 0))
    return Strings(proto.strings().begin(), proto.strings().end());
  return std::nullopt;
}

class Reader {
 public:
  explicit Reader(std::optional<std::filesystem::path> path) : path_(std::move(path)) {}

  ModelDef Read(ReadFunction read, uint64_t size) {
    pb::Arena arena;
    const Messages messages = ParseMessages(std::move(read), static_cast<int>(size), arena);
    onnx_file::Model& proto = *messages.model;
    Require(proto.has_graph(), "this is not an ONNX model: it has no graph");

    ModelDef model = {TakeGraph(*proto.mutable_graph(), messages.raw_data),
                      OpsetsOf(proto.opset_import())};
    for (const auto& [key, text] : {std::pair{"producer_name", proto.producer_name()},
                                    {"producer_version", proto.producer_version()},
                                    {"doc_string", proto.doc_string()}}) {
      if (!text.empty()) model.metadata.insert(model.metadata.end(), {key, text});
    }
    for (const onnx_file::Tensor::Entry& entry : proto.metadata_props())
      model.metadata.insert(model.metadata.end(), {entry.key(), entry.value()});
    constexpr int kFirstIrWithOpsets = 3;
    if (proto.has_ir_version() && proto.ir_version() < kFirstIrWithOpsets)
      model.opsets.emplace("", 1);
    for (onnx_file::Function& function : *proto.mutable_functions()) {
      model.functions[QualifiedType(function.domain(), function.name(), function.overload())] =
          TakeFunction(function);
    }
    return model;
  }

 private:
  AttributeDefs TakeAttributes(pb::RepeatedPtrField<onnx_file::Attribute>& protos) {
    AttributeDefs attributes;
    for (onnx_file::Attribute& proto : protos) {
      Require(!attributes.contains(proto.name()), "a node has two attributes named ",
              Quoted(proto.name()));
      AttributeDef& attribute = attributes[proto.name()];
      attribute = {.value = PlainValue(proto), .reference = proto.ref_attr_name()};
      if (proto.has_t()) attribute.tensor = TakeTensor(*proto.mutable_t(), path_);
      if (proto.has_g())
        attribute.graph = std::make_shared<GraphDef>(TakeGraph(*proto.mutable_g()));
    }
    return attributes;
  }

  std::vector<NodeDef> TakeNodes(pb::RepeatedPtrField<onnx_file::Node>& protos) {
    std::vector<NodeDef> nodes;
    for (onnx_file::Node& proto : protos) {
      nodes.push_back({.type = QualifiedType(proto.domain(), proto.op_type(), proto.overload()),
                       .domain = Domain(proto.domain()),
                       .name = proto.name(),
                       .inputs = {proto.input().begin(), proto.input().end()},
                       .outputs = {proto.output().begin(), proto.output().end()},
                       .attributes = TakeAttributes(*proto.mutable_attribute())});
    }
    return nodes;
  }

  GraphDef TakeGraph(onnx_file::Graph& proto, const std::vector<Tensor>& raw_data = {}) {
    Require(proto.sparse_initializer_size() == 0, "sparse initializers are not supported");
    GraphDef graph = {proto.name(), TakeNodes(*proto.mutable_node())};
    for (int i = 0; i < proto.initializer_size(); ++i) {
      graph.initializers.push_back(TakeTensor(*proto.mutable_initializer(i), path_,
                                              raw_data.empty() ? Tensor() : raw_data[i]));
    }
    for (const onnx_file::ValueInfo& value : proto.input())
      graph.inputs.push_back(ValueDefOf(value));
    for (const onnx_file::ValueInfo& value : proto.output())
      graph.outputs.push_back(ValueDefOf(value));
    return graph;
  }

  FunctionDef TakeFunction(onnx_file::Function& proto) {
    FunctionDef function = {.body = {proto.name(), TakeNodes(*proto.mutable_node())},
                            .defaults = TakeAttributes(*proto.mutable_attribute_proto()),
                            .opsets = OpsetsOf(proto.opset_import())};
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    return function;
  }

  std::optional<std::filesystem::path> path_;
};

void CheckHead(std::string_view head, uint64_t size) {
  Require(!head.empty(), "this is not ", kModelWanted, ": it is empty");
  if (!IsOnnx(head)) io::RefuseOtherFormats(head, kModelWanted);
  Require(size < io::kMaxMessageBytes, "it has ", size, " bytes, and protobuf's limit is 2 GiB; ",
          "save the model with external data");
}

}  // namespace

ModelDef ReadModel(io::InputFile& file, const std::filesystem::path& path) {
  CheckHead(file.head(), file.size().value_or(0));
  return Reader(path).Read([&](void* to, size_t bytes) { return file.Read(to, bytes); },
                           file.size().value_or(io::kMaxMessageBytes - 1));
}

ModelDef ParseModel(std::string_view bytes) {
  CheckHead(bytes, bytes.size());
  return Reader(std::nullopt)
      .Read(
          [&](void* to, size_t wanted) {
            const size_t count = bytes.copy(static_cast<char*>(to), wanted);
            bytes.remove_prefix(count);
            return count;
          },
          bytes.size());
}

}  // namespace doppio::onnx
