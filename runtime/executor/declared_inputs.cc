#include "doppio/runtime/executor/declared_inputs.h"

#include <cstring>

#include "doppio/core/base/text.h"

namespace doppio {

DeclaredInputs::DeclaredInputs(const CheckedNet& net, const BlobReader& blobs) : net_(net) {
  for (const CheckedOperator& op : net.operators()) {
    if (op.def->type == "Concat" && op.def->arguments.contains("axis")) {
      for (const BlobId blob : op.inputs)
        joined_along_.emplace(blob, op.def->ArgumentOr<int64_t>("axis"));
    }
    if (op.def->type != "CheckTensor") continue;
    declarations_.emplace(op.inputs[0], op.def);
    const Blob& given = blobs.Read(op.inputs[0]);
    const auto names = op.def->ArgumentOr<Strings>("names");
    if (!given.is_tensor() || given.tensor().rank() != std::ssize(names)) continue;
    for (size_t d = 0; d < names.size(); ++d) {
      if (!names[d].empty()) sizes_.emplace(names[d], given.tensor().shape()[d]);
    }
  }
}

Tensor DeclaredInputs::Zeros(BlobId input, bool& is_guessed) const {
  const auto found = declarations_.find(input);
  const Operator none;
  const Operator& declaration = found != declarations_.end() ? *found->second : none;
  const auto dtype = declaration.arguments.find("dtype");
  const bool has_dtype =
      dtype != declaration.arguments.end() && dtype->second.kind() == ArgumentKind::kString;
  TensorSpec spec = {.shape = declaration.ArgumentOr<Ints>("shape")};
  Require(has_dtype && ParseDType(dtype->second.as<std::string>()), "the state ",
          Quoted(net_.name(input)), " has no first value; feed one, or have the init net make it");
  spec.dtype = *ParseDType(dtype->second.as<std::string>());
  auto names = declaration.ArgumentOr<Strings>("names");
  names.resize(spec.shape.size());
  const auto joined = joined_along_.find(input);
  bool grows = false;
  bool is_open = false;
  for (int d = 0; d < spec.rank(); ++d) {
    if (spec.shape[d] >= 0) continue;
    if (joined != joined_along_.end() &&
        (joined->second == d || joined->second == d - spec.rank())) {
      spec.shape[d] = 0;
      grows = true;
    } else {
      is_open |= !sizes_.contains(names[d]);
      spec.shape[d] = sizes_.contains(names[d]) ? sizes_.at(names[d]) : 1;
    }
  }
  is_guessed = is_open && !grows;
  const Tensor zeros(spec);
  std::memset(zeros.raw_data(), 0, zeros.bytes());
  return zeros;
}

}  // namespace doppio
