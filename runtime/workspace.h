#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/blob.h"
#include "doppio/core/tensor.h"

namespace doppio {

class BlobStore;

// Named blobs. One thread at a time may use a workspace; many may use its children, while it does
// not change.
class DOPPIO_API Workspace {
 public:
  Workspace();
  Workspace(Workspace&&) noexcept = default;
  Workspace& operator=(Workspace&&) noexcept = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() = default;

  // A workspace that sees this one's blobs and keeps them alive. What is fed or written there stays
  // there, and hides a blob of the same name here.
  Workspace Child() const;

  // Shares the tensor; nothing is copied. After changing its elements, feed it again.
  void Feed(const std::string& name, Blob blob);
  void Feed(const NamedTensors& tensors);

  // The tensor on the host, copied only if it is on a GPU. No later run changes it.
  Tensor Fetch(std::string_view name) const;
  // The blob where it is.
  Blob Get(std::string_view name) const;

  bool Has(std::string_view name) const;
  // Sorted, with those of the parents.
  std::vector<std::string> Names() const;
  // Removes this workspace's own blob of that name, if it has one.
  void Remove(std::string_view name);

  BlobStore& store() const { return *store_; }  // For the runtime.

 private:
  std::shared_ptr<BlobStore> store_;
};

}  // namespace doppio
