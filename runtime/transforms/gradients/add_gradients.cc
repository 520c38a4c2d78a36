#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/schema/differentiate.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/graph/calls.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/graph/versions.h"
#include "doppio/runtime/transforms/gradients/activity.h"
#include "doppio/runtime/transforms/gradients/schema_backward.h"

#include <fnmatch.h>

namespace doppio {
namespace {

const std::vector<int>& VersionsOf(const BlobVersions& history, const std::string& blob,
                                   const char* role) {
  const auto found = history.of_blob.find(blob);
  if (found != history.of_blob.end()) return found->second;
  Strings known;
  for (const BlobVersion& version : history.versions) known.push_back(version.blob);
  Fail("the ", role, ' ', Quoted(blob), " is no blob of the net", DidYouMean(blob, known));
}

std::vector<int> DefaultParameters(const Net& net, const BlobVersions& history,
                                   const std::optional<Strings>& candidates) {
  std::set<std::string> allowed;
  for (const auto& [blob, versions] : history.of_blob) allowed.insert(blob);
  if (candidates) allowed = {candidates->begin(), candidates->end()};
  for (const Operator& op : net.operators) {
    const SchemaInfo* schema = FindSchema(op);
    if (schema == nullptr) continue;
    for (const auto& [input, unless] : schema->frozen) {
      if (input < std::ssize(op.inputs) && !op.ArgumentOr<bool>(unless))
        allowed.erase(op.inputs[input]);
    }
  }
  std::vector<int> parameters;
  for (int version = 0; version < std::ssize(history.versions); ++version) {
    const BlobVersion& value = history.versions[version];
    if (value.writer < 0 && allowed.contains(value.blob)) parameters.push_back(version);
  }
  return parameters;
}

// With each pattern replaced by the default parameters that it matches.
Strings NamedParameters(const Net& net, const BlobVersions& history,
                        const GradientOptions& options) {
  Strings names;
  for (const std::string& pattern : options.parameters) {
    if (history.of_blob.contains(pattern) || pattern.find('*') == std::string::npos) {
      names.push_back(pattern);
      continue;
    }
    const size_t before = names.size();
    for (const int version : DefaultParameters(net, history, options.candidates)) {
      const std::string& blob = history.versions[version].blob;
      if (fnmatch(pattern.c_str(), blob.c_str(), 0) == 0) names.push_back(blob);
    }
    Require(names.size() > before, "no weight of the net matches ", Quoted(pattern));
  }
  return names;
}

// A parameter is the value that the net is given, or else the last one written before the loss.
std::vector<int> ParameterVersions(const BlobVersions& history, const Strings& names, int end) {
  const auto is_read = [&](int version) {
    const BlobVersion& value = history.versions[version];
    return value.writer < 0 || value.overwriter < 0 || value.overwriter >= end;
  };
  std::vector<int> parameters;
  for (const std::string& name : names)
    parameters.push_back(*std::ranges::find_if(VersionsOf(history, name, "parameter"), is_read));
  return parameters;
}

// Walks a net from its loss to its start, and collects the gradient operators.
class BackwardPass {
 public:
  BackwardPass(Net net, const std::string& loss, const GradientOptions& options)
      : net_(std::move(net)),
        options_(options),
        history_(net_),
        loss_(VersionsOf(history_, loss, "loss").back()),
        end_(history_.versions[loss_].writer + 1),
        parameters_(
            options.parameters.empty()
                ? DefaultParameters(net_, history_, options.candidates)
                : ParameterVersions(history_, NamedParameters(net_, history_, options), end_)),
        activity_(net_, history_, parameters_, end_),
        terms_(history_.versions.size()) {
    Require(end_ > 0, "no operator writes the loss ", Quoted(loss));
    for (const int version : parameters_) parameter_of_[history_.versions[version].blob] = version;
    history_.names.Avoid(options.loss_gradient);
  }

  Gradients Run() {
    at_ = end_ - 1;
    std::string seed = options_.loss_gradient;
    if (seed.empty()) seed = Emit("OnesLike", {Value(loss_)}, GradientName(loss_));
    terms_[loss_].push_back({seed});
    for (; at_ >= 0; --at_) Visit();
    Gradients gradients;
    for (const int version : parameters_) {
      const std::string& blob = history_.versions[version].blob;
      if (gradients.contains(blob) || (terms_[version].empty() && options_.parameters.empty()))
        continue;
      at_ = first_reader_.contains(version) ? first_reader_[version] : end_ - 1;
      gradients[blob] = OfParameter(version);
    }
    Require(!gradients.empty(), "the loss ", Quoted(history_.versions[loss_].blob),
            " depends on no blob that ",
            options_.candidates ? "could be a parameter" : "the net is given");
    return gradients;
  }

  Net TakeNet() && {
    std::vector<Operator> operators;
    for (int index = 0; index < std::ssize(net_.operators); ++index) {
      std::ranges::move(saves_[index], std::back_inserter(operators));
      operators.push_back(std::move(net_.operators[index]));
    }
    std::ranges::move(added_, std::back_inserter(operators));
    net_.operators = std::move(operators);
    return std::move(net_);
  }

 private:
  class OfOperator final : public SchemaBackward {
   public:
    OfOperator(BackwardPass& pass, const SchemaInfo& schema)
        : SchemaBackward(pass.net_.operators[pass.at_], schema),
          pass_(pass),
          reads_(pass.history_.reads[pass.at_]),
          writes_(pass.history_.writes[pass.at_]) {}

    std::string input(int index) override { return pass_.Value(InputVersion(index)); }
    std::string output(int index) override {
      RequireDeclaredOutput(index);
      if (index < std::ssize(writes_)) return pass_.Value(writes_[index]);
      Strings& outputs = pass_.net_.operators[pass_.at_].outputs;
      while (index >= num_outputs())
        outputs.push_back(pass_.history_.names.Take(outputs[0] + "_saved"));
      return outputs[index];
    }
    bool has_output_gradient(int index) const override {
      return index < std::ssize(writes_) && !pass_.terms_[writes_[index]].empty();
    }
    std::string output_gradient(int index) override {
      if (has_output_gradient(index)) return pass_.Dense(writes_[index]);
      return pass_.Emit("ZerosLike", {output(index)}, Temporary());
    }

    bool wants(int index) const override {
      return index < num_inputs() && pass_.activity_.wants[pass_.at_][index];
    }
    std::string input_gradient(int index) override {
      std::string blob = wants(index) ? pass_.TermName(InputVersion(index)) : Temporary();
      SetGradient(index, blob);
      return blob;
    }
    void SetGradient(int index, const std::string& blob) override {
      SetSparseGradient(index, "", blob);
    }
    void SetSparseGradient(int index, const std::string& indices,
                           const std::string& values) override {
      if (!wants(index)) return;
      pass_.terms_[InputVersion(index)].push_back({values, indices});
      pass_.first_reader_[InputVersion(index)] = pass_.at_;
    }
    std::string Temporary() override {
      return pass_.history_.names.Take(forward().outputs[0] + "_back");
    }
    void Add(const std::string& type, Strings inputs, Strings outputs,
             Arguments arguments) override {
      pass_.Emit({type, std::move(inputs), std::move(outputs), std::move(arguments)});
    }

   private:
    int InputVersion(int index) const {
      Require(index >= 0 && index < num_inputs(), "there is no input ", index);
      return reads_[index];
    }

    BackwardPass& pass_;
    const std::vector<int>& reads_;
    const std::vector<int>& writes_;
  };

  void Visit() {
    const auto has_gradient = [&](int version) { return !terms_[version].empty(); };
    if (std::ranges::none_of(history_.writes[at_], has_gradient) ||
        std::ranges::count(activity_.wants[at_], true) == 0) {
      return;
    }
    const Operator& op = net_.operators[at_];
    try {
      const SchemaInfo& schema = GetSchema(op);
      CheckAgainstSchema(op, schema);
      const GradientFunction rule = GradientRule(schema);
      const DTypeSet dtypes = InputPort(schema, 0).dtypes;
      Require(rule && (dtypes | kQuantizedTypes) != kQuantizedTypes,
              "it has no gradient, and the loss depends on it; put a StopGradient after it, or "
              "leave what it reads out of the parameters");
      OfOperator backward(*this, schema);
      rule(backward);
    } catch (const Error& error) {
      Fail(PlaceOf(net_, op), "operator ", at_, ", ", op.type, " (",
           Escaped(Join(op.inputs, ", ") + " -> " + Join(op.outputs, ", ")), "): ", error.what());
    }
  }

  // A blob that still holds the version when the forward pass is over. An Alias costs nothing.
  std::string Value(int version) {
    const auto& [blob, writer, overwriter, readers] = history_.versions[version];
    if (overwriter < 0) return blob;
    const auto [saved, is_new] = saved_.try_emplace(version);
    if (is_new) {
      saved->second = history_.names.Take(blob + "_saved");
      const Operator& next = net_.operators[overwriter];
      saves_[overwriter].push_back({.type = "Alias",
                                    .inputs = {blob},
                                    .outputs = {saved->second},
                                    .device = next.device,
                                    .line = next.line});
    }
    return saved->second;
  }

  // The newest value of a blob has its gradient first, but a parameter has the plainest name.
  std::string GradientName(int version) {
    const std::string& blob = history_.versions[version].blob;
    const auto parameter = parameter_of_.find(blob);
    const bool yields = parameter != parameter_of_.end() && parameter->second != version;
    return named_[version] = history_.names.Take(blob + (yields ? "_later_grad" : "_grad"));
  }

  std::string TermName(int version) {
    if (activity_.readers[version] == 1 && version != loss_) return GradientName(version);
    return history_.names.Take(history_.versions[version].blob + "_grad_term");
  }

  // The sum of what the version's readers gave it.
  std::string Dense(int version) {
    std::vector<Gradient>& terms = terms_[version];
    Strings blobs;
    for (const auto& [values, indices] : terms) {
      blobs.push_back(indices.empty() ? values
                                      : Emit("SparseToDense", {indices, values, Value(version)},
                                             TermName(version)));
    }
    terms = {{blobs.size() == 1 ? blobs[0] : Emit("Sum", blobs, GradientName(version))}};
    return terms[0].values;
  }

  Gradient Sparse(int version) {
    const std::string name = GradientName(version);
    Strings all_indices;
    Strings all_values;
    for (const auto& [values, indices] : terms_[version]) {
      all_indices.push_back(
          Emit("Cast", {indices}, history_.names.Take(name + "_term"), {{"to", "int64"}}));
      all_values.push_back(values);
    }
    return {Emit("Concat", all_values, name, {{"axis", 0}}),
            Emit("Concat", all_indices, history_.names.Take(name + "_indices"), {{"axis", 0}})};
  }

  // In blobs of its own, which an optimizer may overwrite.
  Gradient OfParameter(int version) {
    const std::vector<Gradient>& terms = terms_[version];
    if (terms.empty()) return {Emit("ZerosLike", {Value(version)}, GradientName(version))};
    if (std::ranges::none_of(terms, &std::string::empty, &Gradient::indices))
      return Sparse(version);
    const std::string blob = Dense(version);
    return {blob == named_[version] ? blob : Emit("Alias", {blob}, GradientName(version))};
  }

  void Emit(Operator op) {
    const Operator& forward = net_.operators[at_];
    op.device = forward.device;
    op.line = forward.line;
    op.within = forward.within;
    op.is_gradient = true;
    added_.push_back(std::move(op));
  }

  std::string Emit(const char* type, Strings inputs, std::string output, Arguments arguments = {}) {
    Emit({type, std::move(inputs), {output}, std::move(arguments)});
    return output;
  }

  Net net_;
  const GradientOptions& options_;
  BlobVersions history_;
  const int loss_;
  const int end_;  // The operator after the one that writes the loss.
  const std::vector<int> parameters_;
  const Activity activity_;
  std::map<std::string, int> parameter_of_;  // By blob.
  int at_ = 0;  // The forward operator whose device and line new operators take.

  // By version.
  std::vector<std::vector<Gradient>> terms_;
  std::map<int, std::string> saved_;
  std::map<int, std::string> named_;
  std::map<int, int> first_reader_;

  std::map<int, std::vector<Operator>> saves_;  // By the operator that they go before.
  std::vector<Operator> added_;
};

}  // namespace

Gradients AddGradients(Net& net, const std::string& loss, const GradientOptions& options) {
  BackwardPass pass(WithBodiesWrittenOut(net), loss, options);
  Gradients gradients = pass.Run();
  net = std::move(pass).TakeNet();
  if (net.external_outputs.empty()) return gradients;
  for (const auto& [parameter, gradient] : gradients) {
    net.external_outputs.push_back(gradient.values);
    if (!gradient.indices.empty()) net.external_outputs.push_back(gradient.indices);
  }
  return gradients;
}

}  // namespace doppio
