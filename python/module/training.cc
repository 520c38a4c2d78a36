// Gradients and optimizers. Each call returns changed copies of its nets.

#include <nanobind/stl/map.h>

#include "doppio/runtime/gradients.h"
#include "gil.h"
#include "module.h"

namespace doppio::python {
namespace {

// By parameter, the blobs of its gradient's values and indices.
using GradientNames = std::map<std::string, std::pair<std::string, std::string>>;

auto WithGradients(Net net, const std::string& loss, Strings parameters,
                   std::string loss_gradient) {
  const GradientOptions options = {std::move(parameters), std::move(loss_gradient)};
  GradientNames names;
  for (const auto& [name, of] : WithoutGil([&] { return AddGradients(net, loss, options); })) {
    names[name] = {of.values, of.indices};
  }
  return std::pair(std::move(net), std::move(names));
}

// The two operators only carry arguments.
auto WithOptimizer(Net init_net, Net net, const GradientNames& names, std::string method,
                   float learning_rate, float momentum, float weight_decay,
                   const Operator& schedule, const Operator& update, float clip_norm) {
  Gradients gradients;
  for (const auto& [name, blobs] : names) gradients[name] = {blobs.first, blobs.second};
  const Optimizer optimizer = {std::move(method),  learning_rate,    momentum, weight_decay,
                               schedule.arguments, update.arguments, clip_norm};
  WithoutGil([&] { AddOptimizer(init_net, net, gradients, optimizer); });
  return std::pair(std::move(init_net), std::move(net));
}

}  // namespace

void BindTraining(nb::module_& module) {
  module.def("with_gradients", WithGradients);
  module.def("with_optimizer", WithOptimizer);
}

}  // namespace doppio::python
