#include "doppio/runtime/graph/fingerprint.h"

#include <bit>
#include <cstring>
#include <string_view>
#include <variant>

#include "doppio/runtime/graph/expand.h"

namespace doppio {
namespace {

bool IsStructural(int64_t size) { return size == 0 || size == 1; }

uint64_t DigestOfWork(const KernelWork& work) {
  Digest digest;
  for (const Tensor& known : work.known_inputs)
    digest.Add(known.defined() ? DigestOf(known.Contiguous()) : 0);
  return digest.Add(DigestOf(*work.op)).value();
}

// These four show `to` every number of a part of a graph, always in one order.
template <class ValueType, class Visitor>
void VisitLayout(ValueType& value, Visitor& to) {
  const Quantization& quantization = value.spec.quantization;
  to.Structure(value.spec.dtype, value.spec.rank(), value.device.type, value.device.index,
               quantization.axis);
  for (const float scale : quantization.scales) to.Structure(std::bit_cast<uint32_t>(scale));
  for (const int32_t zero_point : quantization.zero_points) to.Structure(zero_point);
  for (auto& size : value.spec.shape) to.Size(size);
  for (auto& stride : value.strides) to.Size(stride);
  to.Size(value.offset);
}

template <class LoopType, class Visitor>
void VisitLoop(LoopType& loop, Visitor& to) {
  to.Structure(loop.row, loop.domain.size(), loop.program.code.size());
  for (auto& size : loop.domain) to.Size(size);
  for (auto& instruction : loop.program.code) {
    const auto [a, b, c] = instruction.args;
    to.Structure(instruction.primitive, instruction.dtype, a, b, c);
    instruction.primitive == Primitive::kConstant ? to.Constant(instruction.immediate)
                                                  : to.Structure(instruction.immediate);
  }
  for (const int32_t result : loop.program.results) to.Structure(result);
  for (const auto* maps : {&loop.inputs, &loop.outputs}) {
    for (const AxisMap& map : *maps) to.Structure(Digest().AddAll(map).value());
  }
  for (auto& affine : loop.affines) {
    to.Size(affine.base);
    for (auto& step : affine.steps) to.Size(step);
  }
}

template <class NodeType, class Visitor>
void VisitWork(NodeType& node, Visitor& to) {
  to.Structure(node.work.index(), node.device.type, node.device.index, node.inputs.size(),
               node.outputs.size(), node.axis(), node.left_alone, node.is_derived);
  if (auto* work = std::get_if<KernelWork>(&node.work)) {
    to.Structure(reinterpret_cast<uintptr_t>(work->op->kernel));
    to.Kernel(*work);
  } else if (auto* bundle = std::get_if<Bundle>(&node.work)) {
    for (auto& loop : bundle->loops) VisitLoop(loop, to);
  } else if (auto* loop = std::get_if<Loop>(&node.work)) {
    VisitLoop(*loop, to);
  }
}

template <class GraphType, class Visitor>
void VisitGraph(GraphType& graph, Visitor& to) {
  for (auto& value : graph.values) {
    to.Structure(value.root, value.source, value.steadiness, value.alignment, value.appends_to,
                 value.source == Value::Source::kBlob ? value.blob : kNoBlob,
                 value.known.defined());
    VisitLayout(value, to);
    if (value.known.defined()) to.Known(value.known);
  }
  for (auto& node : graph.nodes) {
    to.Structure(Digest().AddAll(node.inputs).AddAll(node.outputs).value());
    VisitWork(node, to);
  }
  for (const Graph::Output& output : graph.outputs) to.Structure(output.blob, output.value);
  for (const Graph::Derivation& derived : graph.derivations)
    to.Structure(derived.value, derived.key);
}

// Takes sizes for structure too.
struct Digester {
  void Structure(auto... numbers) { digest.Add(numbers...); }
  void Size(int64_t size) { digest.Add(size); }
  void Constant(uint64_t bits) { digest.Add(bits); }
  void Kernel(const KernelWork& work) { digest.Add(DigestOfWork(work)); }

  Digest digest;
};

struct Fingerprinter {
  static constexpr int64_t kShortTensor = 8;

  void Structure(auto... numbers) { digest.Add(numbers...); }
  void Size(int64_t size) {
    digest.Add(IsStructural(size) ? size : -1);
    if (!IsStructural(size)) print.sizes.push_back(size);
  }
  void Constant(uint64_t bits) { print.constants.push_back(bits); }
  void Kernel(const KernelWork& work) {
    Constant(DigestOfWork(work));
    if (known != nullptr) known->kernels.emplace(print.constants.back(), work);
  }
  void Known(const Tensor& tensor) {
    Constant(DigestOf(tensor));
    if (known == nullptr) return;
    known->tensors.emplace(print.constants.back(), tensor);
    // Always as many, since the length is a size.
    const auto* first = static_cast<const std::byte*>(tensor.raw_data());
    const size_t bytes = SizeOf(tensor.dtype());
    for (int64_t i = 0; i < kShortTensor; ++i) {
      uint64_t bits = 0;
      if (tensor.size() > 0)
        std::memcpy(&bits, first + std::min(i, tensor.size() - 1) * bytes, bytes);
      Constant(bits);
    }
  }

  Fingerprint Take() {
    print.structure = digest.value();
    return std::move(print);
  }

  Digested* known = nullptr;
  Digest digest{};
  Fingerprint print{};
};

struct Refitter {
  void Structure(auto...) {}
  void Size(int64_t& size) {
    if (!IsStructural(size)) size = to.sizes[sizes++];
  }
  void Constant(uint64_t& bits) { bits = to.constants[constants++]; }
  void Known(Tensor& tensor) {
    const uint64_t digest = to.constants[constants];
    if (digest == from.constants[constants++]) return;
    tensor = known.tensors.at(digest);
    if (AlignmentOf(tensor.raw_data()) < kAlignment) tensor = tensor.Clone();
  }

  void Kernel(KernelWork& work) {
    const uint64_t digest = to.constants[constants];
    if (digest == from.constants[constants++]) return;
    // It may be a twin's, and errors must name this operator.
    const KernelWork& wanted = known.kernels.at(digest);
    if (DigestOf(*wanted.op) != DigestOf(*work.op))
      work.op = MakeOperator(net, work.op->index, *wanted.op->def, work.op->device);
    work.known_inputs = wanted.known_inputs;
  }

  const CheckedNet& net;
  const Fingerprint& from;
  const Fingerprint& to;
  const Digested& known;
  size_t sizes = 0;
  size_t constants = 0;
};

template <class T>
void AddArgument(Digest& digest, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    digest.AddBytes(&value, sizeof(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    digest.AddBytes(value.data(), value.size());
  } else if constexpr (std::is_same_v<T, Tensor>) {
    const Value layout = {.spec = value.spec()};
    Digester spec;
    VisitLayout(layout, spec);
    digest.Add(spec.digest.value(), DigestOf(value.To(kCpu).Contiguous()));
  } else if constexpr (std::is_same_v<T, ArgumentValue::NetPointer>) {
    digest.Add(reinterpret_cast<uintptr_t>(value.get()));
  } else if constexpr (!std::is_same_v<T, std::monostate>) {
    for (const auto& element : value) AddArgument(digest, element);
    digest.Add(value.size());
  }
}

}  // namespace

Digest& Digest::AddBytes(const void* data, size_t bytes) {
  return Add(bytes, std::hash<std::string_view>()({static_cast<const char*>(data), bytes}));
}

uint64_t DigestOf(const Tensor& tensor) {
  return Digest().Add(tensor.dtype()).AddBytes(tensor.raw_data(), tensor.bytes()).value();
}

uint64_t DigestOf(const CheckedOperator& op) {
  if (const uint64_t known = op.digest.load(std::memory_order_relaxed)) return known;
  Digest digest;
  digest.Add(reinterpret_cast<uintptr_t>(op.schema), reinterpret_cast<uintptr_t>(op.kernel),
             op.device.type, op.device.index, op.outputs.size());
  for (const auto& [name, value] : op.def->arguments) {
    digest.AddBytes(name.data(), name.size()).Add(value.kind());
    std::visit([&](const auto& held) { AddArgument(digest, held); }, value.variant());
  }
  op.digest.store(digest.value(), std::memory_order_relaxed);
  return digest.value();
}

uint64_t DigestOf(const Graph& graph, const Node& node) {
  Digester digester;
  VisitWork(node, digester);
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      VisitLayout(graph.values[id], digester);
      digester.Structure(graph.root(id).alignment);
    }
  }
  return digester.digest.value();
}

uint64_t DigestOf(const Graph& graph, ValueId value, uint64_t known) {
  const Value& root = graph.root(value);
  Digester digester;
  digester.Structure(root.source, root.steadiness, root.alignment, known);
  VisitLayout(graph.values[value], digester);
  VisitLayout(root, digester);
  return digester.digest.value();
}

Fingerprint FingerprintOf(const Graph& graph) {
  Fingerprinter printer;
  VisitGraph(graph, printer);
  return printer.Take();
}

Fingerprint FingerprintOf(const Graph& graph, Digested& known) {
  Fingerprinter printer = {&known};
  VisitGraph(graph, printer);
  for (const Graph::OperatorSpecs& specs : graph.specs) printer.Structure(specs.twin);
  for (const Graph::Assumption& assumed : graph.assumptions) {
    printer.Structure(assumed.values.defined());
    if (assumed.values.defined()) printer.Known(assumed.values);
  }
  return printer.Take();
}

void Refit(const CheckedNet& net, Graph& graph, const Fingerprint& from, const Fingerprint& to,
           const Digested& known) {
  Refitter refitter = {net, from, to, known};
  VisitGraph(graph, refitter);
}

}  // namespace doppio
