#pragma once

// A workspace that Python's threads may share: a use that would race with another is an Error.

#include <memory>

#include "doppio/runtime/workspace.h"

namespace doppio::python {

// Who is using an object. It is read and changed only with the GIL.
struct Users {
  const char* noun = "workspace";
  std::shared_ptr<Users> parent{};  // Whoever uses the object reads this one.
  int readers = 0;
  bool has_writer = false;
};

// One use, for a scope.
class Use {
 public:
  enum Kind : bool { kRead, kWrite };

  Use(Users& users, Kind kind) : users_(users), kind_(kind) {
    bool is_busy = kind == kWrite && users.readers > 0;
    for (const Users* up = &users; up != nullptr; up = up->parent.get()) is_busy |= up->has_writer;
    Require(!is_busy, "the ", users.noun, " is in use by a call that has not returned; give each ",
            "thread its own, or share a Predictor");
    Count(+1);
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() { Count(-1); }

 private:
  void Count(int change) {
    if (kind_ == kWrite) users_.has_writer = change > 0;
    for (Users* up = &users_; up != nullptr; up = up->parent.get()) up->readers += change;
  }

  Users& users_;
  Kind kind_;
};

struct SharedWorkspace {
  Workspace workspace{};
  std::shared_ptr<Users> users = std::make_shared<Users>();

  // The same blobs in a workspace of its own. No run overwrites a tensor that has two holders.
  Workspace Snapshot() const {
    const Use use(*users, Use::kRead);
    Workspace snapshot;
    for (const std::string& name : workspace.Names()) snapshot.Feed(name, workspace.Get(name));
    return snapshot;
  }
};

}  // namespace doppio::python
