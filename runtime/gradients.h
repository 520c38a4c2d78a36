#pragma once

// Turns a net that computes a loss into one that trains.

#include <map>
#include <optional>
#include <string>

#include "doppio/core/api.h"
#include "doppio/core/net.h"

namespace doppio {

// The blobs that hold one gradient. If it is sparse, row i of `values` adds to row indices[i], and
// the other rows are zero.
struct Gradient {
  std::string values{};
  std::string indices{};  // Empty if it is dense.
};

// By the name of the parameter.
using Gradients = std::map<std::string, Gradient, std::less<>>;

struct GradientOptions {
  // The blobs whose gradients are wanted; one that the loss does not depend on gets zeros. By
  // default, each blob that the net is given and that the loss depends on, batch norm's statistics
  // aside.
  // A name with * is a pattern, and stands for those of the default ones that it matches.
  Strings parameters{};
  // A blob that holds the gradient of the loss. By default that is ones, so a loss of several
  // elements counts as their sum.
  std::string loss_gradient{};
  // Limits that default to these blobs, such as the weights that an init net makes.
  std::optional<Strings> candidates{};
};

// Appends the operators that compute the gradients of `loss`, and names that of `w` "w_grad" if the
// name is free. If the net declares outputs, the gradients join them. An error changes nothing.
DOPPIO_API Gradients AddGradients(Net& net, const std::string& loss,
                                  const GradientOptions& options = {});

struct Optimizer {
  std::string method = "sgd";  // Or "adagrad", "adam" or "adamw".
  float learning_rate = 0.01F;
  float momentum = 0;  // For "sgd".
  // This times a parameter is added to its gradient or, with "adamw", to its step.
  float weight_decay = 0;
  // More arguments for the operator LearningRate, such as `policy`.
  Arguments schedule{};
  // More arguments for the operator that updates, such as `nesterov` or `beta1`.
  Arguments arguments{};
  // Unless it is 0, all gradients together are scaled down to at most this L2 norm.
  float clip_norm = 0;
};

// The blob in which an optimizer counts its steps.
inline constexpr const char* kOptimizerIteration = "optimizer_iteration";

// Appends to `net` the update of each parameter, and to `init_net` the optimizer's state. The
// updates use up the gradients, which therefore leave the net's outputs. An error changes nothing.
DOPPIO_API void AddOptimizer(Net& init_net, Net& net, const Gradients& gradients,
                             const Optimizer& optimizer = {});

}  // namespace doppio
