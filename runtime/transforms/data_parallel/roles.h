#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "doppio/runtime/graph/versions.h"

namespace doppio::distributed {

// What each operator of a training net is there for. It is told from the flow of the gradients, so
// it holds for any optimizer, and for nets that Caffe2 wrote.
class Roles {
 public:
  enum class Role : uint8_t {
    kOther,     // Such as a metric or a counter.
    kForward,   // A gradient depends on it.
    kBackward,  // It computes gradients.
    kUpdate,    // It turns gradients into new state, or serves an operator that does.
  };

  explicit Roles(const BlobVersions& flow);

  Role of(int op) const { return roles_[op]; }
  // Whether the operator works on the rows of the batch.
  bool IsInPass(int op) const { return of(op) == Role::kForward || of(op) == Role::kBackward; }
  // Whether the version is a gradient, or was made from one since the last update of any state.
  bool IsFromGradient(int version) const { return from_gradient_[version]; }
  bool IsFromBackwardPass(int version) const;
  // Whether it is written to a blob that the net read before, and so lasts into the next run.
  bool IsState(int version) const { return is_state_[version]; }
  // Whether it is what a blob held before the run, and an update writes that blob.
  bool IsTrained(int version) const { return is_trained_[version]; }

 private:
  void FollowGradients();
  void MarkPasses();
  void MarkUpdates();
  bool ReadsGradient(int op) const;

  const BlobVersions& flow_;
  std::vector<Role> roles_;
  std::vector<bool> from_gradient_;
  std::vector<bool> is_state_;
  std::vector<bool> is_trained_;
};

bool IsGradientOperator(const Operator& op);
// Which of the operator's inputs its schema calls `name`, in either case.
std::optional<int> InputNamed(const Operator& op, std::string_view name);

}  // namespace doppio::distributed
