#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/graph/versions.h"

namespace doppio {
namespace {

void Check(const Optimizer& optimizer) {
  const Strings methods = {"sgd", "adagrad", "adam", "adamw"};
  Require(std::ranges::count(methods, optimizer.method) > 0, "the optimizer ",
          Quoted(optimizer.method), " is none of ", Join(methods, ", "));
  for (const auto& [name, value] : {std::pair{"learning rate", optimizer.learning_rate},
                                    {"momentum", optimizer.momentum},
                                    {"weight decay", optimizer.weight_decay},
                                    {"norm to clip to", optimizer.clip_norm}}) {
    Require(std::isfinite(value) && value >= 0, "the ", name, " is ", value,
            ", and must be 0 or more");
  }
  Require(optimizer.momentum == 0 || optimizer.method == "sgd", "only sgd takes a momentum");
}

class UpdateWriter {
 public:
  UpdateWriter(Net& init_net, Net& net, const Optimizer& optimizer)
      : init_net_(init_net), net_(net), optimizer_(optimizer) {
    names_.Avoid(init_net);
    names_.Avoid(net);
    iteration_ = names_.Take(kOptimizerIteration);
    rate_ = names_.Take("learning_rate");
  }

  void Write(Gradients gradients) {
    if (optimizer_.clip_norm > 0) Clip(gradients);
    init_net_.Add("ConstantFill", {}, {iteration_}, {{"shape", Ints{1}}, {"value", 0}});
    // Of Caffe2's updates, only the one with momentum subtracts its step.
    Arguments schedule = optimizer_.schedule;
    schedule["base_lr"] = optimizer_.learning_rate * (optimizer_.momentum > 0 ? 1.0F : -1.0F);
    schedule.emplace("policy", "fixed");
    net_.Add("LearningRate", {iteration_}, {rate_}, schedule);
    for (const auto& [parameter, gradient] : gradients) Update(parameter, gradient);
    net_.Add("Iter", {iteration_}, {iteration_});
  }

 private:
  void Clip(Gradients& gradients) {
    Strings squares;
    for (auto& [parameter, gradient] : gradients) {
      gradient = {Dense(parameter, gradient)};  // Rows that repeat add up before they are squared.
      const std::string square = squares.emplace_back(names_.Take(gradient.values + "_square"));
      net_.Add("Cast", {gradient.values}, {square}, {{"to", "float32"}});
      net_.Add("SumSqrElements", {square}, {square});
    }
    const std::string norm = names_.Take("gradient_norm");
    net_.Add("Sum", squares, {norm});
    net_.Add("Sqrt", {norm}, {norm});
    for (const auto& [parameter, gradient] : gradients) {
      net_.Add("ClipTensorByScaling", {gradient.values, norm}, {gradient.values},
               {{"threshold", optimizer_.clip_norm}});
    }
  }

  // AdamW's decay leaves the gradient alone, and multiplies by 1 - learning rate * decay.
  void Shrink(const std::string& w) {
    if (shrinkage_.empty()) {
      shrinkage_ = names_.Take("shrinkage");
      net_.Add("WeightedSum", {One(), One(), rate_, Decay()}, {shrinkage_});
    }
    net_.Add("WeightedSum", {w, shrinkage_}, {w});
  }

  void Update(const std::string& w, const Gradient& gradient) {
    const std::string& method = optimizer_.method;
    Arguments arguments = optimizer_.arguments;
    // The others change every row on every step.
    const bool is_sparse = !gradient.indices.empty() && !method.starts_with("adam") &&
                           optimizer_.momentum == 0 && optimizer_.weight_decay == 0;
    const std::string g = is_sparse ? gradient.values : DenseWithDecay(w, gradient);
    if (method == "adamw") {
      arguments.emplace("epsilon", 1e-8F);
      if (optimizer_.weight_decay > 0) Shrink(w);
    }
    if (method.starts_with("adam")) {
      const std::string mean = State(w, "_first_moment");
      const std::string square = State(w, "_second_moment");
      net_.Add("Adam", {w, mean, square, g, rate_, iteration_}, {w, mean, square}, arguments);
    } else if (method == "adagrad") {
      const std::string sum = State(w, "_squared_sum");
      is_sparse
          ? net_.Add("SparseAdagrad", {w, sum, gradient.indices, g, rate_}, {w, sum}, arguments)
          : net_.Add("Adagrad", {w, sum, g, rate_}, {w, sum}, arguments);
    } else if (optimizer_.momentum > 0) {
      const std::string velocity = State(w, "_momentum");
      arguments["momentum"] = optimizer_.momentum;
      net_.Add("MomentumSGDUpdate", {g, velocity, rate_, w}, {g, velocity, w}, arguments);
    } else if (is_sparse) {
      net_.Add("ScatterWeightedSum", {w, One(), gradient.indices, g, rate_}, {w}, arguments);
    } else {
      net_.Add("WeightedSum", {w, One(), g, rate_}, {w}, arguments);
    }
  }

  std::string Dense(const std::string& w, const Gradient& gradient) {
    if (gradient.indices.empty()) return gradient.values;
    std::string g = names_.Take(gradient.values + "_dense");
    net_.Add("SparseToDense", {gradient.indices, gradient.values, w}, {g});
    return g;
  }

  std::string DenseWithDecay(const std::string& w, const Gradient& gradient) {
    std::string g = Dense(w, gradient);
    if (optimizer_.weight_decay > 0 && optimizer_.method != "adamw")
      net_.Add("WeightedSum", {g, One(), w, Decay()}, {g});
    return g;
  }

  std::string Decay() { return Scalar(decay_, "weight_decay", optimizer_.weight_decay); }

  std::string State(const std::string& parameter, const char* suffix) {
    return init_net_
        .Add("ZerosLike", {parameter}, {names_.Take(parameter + suffix)}, {{"widen", true}})
        .outputs[0];
  }

  std::string One() { return Scalar(one_, "one", 1); }

  std::string Scalar(std::string& blob, const char* name, float value) {
    if (blob.empty()) {
      blob = names_.Take(name);
      net_.Add("ConstantFill", {}, {blob}, {{"value", value}});
    }
    return blob;
  }

  Net& init_net_;
  Net& net_;
  const Optimizer& optimizer_;
  FreshNames names_;
  std::string iteration_;
  std::string rate_;
  std::string one_;
  std::string decay_;
  std::string shrinkage_;
};

}  // namespace

void AddOptimizer(Net& init_net, Net& net, const Gradients& gradients, const Optimizer& optimizer) {
  Check(optimizer);
  Require(!gradients.empty(), "there is no parameter to update");
  const BlobVersions history(net);
  for (const auto& [parameter, gradient] : gradients) {
    const auto versions = history.of_blob.find(parameter);
    Require(versions != history.of_blob.end() && history.versions[versions->second[0]].writer < 0,
            "the net is not given the parameter ", Quoted(parameter),
            ", so no update would last; make it in the init net");
  }
  UpdateWriter(init_net, net, optimizer).Write(gradients);
  for (const auto& [parameter, gradient] : gradients) {
    std::erase(net.external_outputs, gradient.values);
    std::erase(net.external_outputs, gradient.indices);
  }
}

}  // namespace doppio
