#include "doppio/runtime/workspace.h"

#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/blob_store.h"

namespace doppio {

Workspace::Workspace() : store_(std::make_shared<BlobStore>(nullptr)) {}

Workspace Workspace::Child() const {
  Workspace child;
  child.store_ = std::make_shared<BlobStore>(store_);
  return child;
}

void Workspace::Feed(const std::string& name, Blob blob) {
  if (blob.empty()) Fail("cannot feed ", Quoted(name), " with a blob that holds nothing");
  Slot& slot = store_->Own(name);
  if (slot.blob.empty()) store_->Touch();
  slot.Set(std::move(blob));
}

void Workspace::Feed(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) Feed(name, tensor);
}

Tensor Workspace::Fetch(std::string_view name) const {
  const Blob blob = Get(name);
  if (!blob.is_tensor()) Fail("the blob ", Quoted(name), " does not hold a tensor");
  return blob.tensor().To(kCpu);
}

Blob Workspace::Get(std::string_view name) const {
  if (const Slot* slot = store_->Find(name)) return slot->blob;
  Require(!store_->Awaits(name), "the blob ", Quoted(name),
          " has not been written: its net has not run to the end, or took a branch without it");
  Require(!store_->WasInANet(name), "the blob ", Quoted(name),
          " was not kept; to keep it, make it an external_output of the net, or name it in "
          "Options::outputs or --output");
  Fail("there is no blob named ", Quoted(name), DidYouMean(name, Names()));
}

bool Workspace::Has(std::string_view name) const { return store_->Find(name) != nullptr; }

std::vector<std::string> Workspace::Names() const { return store_->Names(); }

void Workspace::Remove(std::string_view name) { store_->Remove(name); }

}  // namespace doppio
