#pragma once

#include <algorithm>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

inline constexpr const char* kNotWrittenOnThisPath =
    " is not there, since the If or While that writes it did not; feed it, or write it on every "
    "path";

// The blobs as they are when a graph is to run.
class BlobReader {
 public:
  virtual ~BlobReader() = default;
  virtual const Blob& Read(BlobId blob) const = 0;
  virtual Steadiness SteadinessOf(BlobId blob) const = 0;
  virtual Room RoomOf(BlobId /*blob*/) const { return {}; }
  // A contiguous host tensor with the elements that the blob has once all queued work is done.
  virtual Tensor ReadValues(BlobId blob) = 0;
};

// A graph finds a blob's tensor on a device as it is there, or as a contiguous copy. Addresses that
// are aligned to 16 bytes or more count alike, so that they share an executable.
inline constexpr size_t kFeedAlignment = 16;
inline size_t FeedAlignment(const Tensor& tensor, Device device) {
  return tensor.device() == device ? std::min(AlignmentOf(tensor.raw_data()), kFeedAlignment)
                                   : kFeedAlignment;
}

// A graph with attention takes weights of one number for constants, since an init net may hold its
// scale.
struct Guessing {
  bool is_allowed = false;
  std::vector<BlobId> refuted{};  // These have been seen to change.
};

// Checks the operators from `begin` on against the blobs, and inserts the copies between devices.
// `kept` says which blobs outlive the run. The operator at `begin` is not dynamic.
Graph BuildGraph(const CheckedNet& net, int begin, const std::vector<bool>& kept, BlobReader& blobs,
                 const Guessing& guessing);

// The same checks, for a fraction of the work: an operator is left out if an earlier one, its twin,
// does the same to inputs that look the same. It cannot run, but has every size that the graph has.
Graph BuildOutline(const CheckedNet& net, int begin, BlobReader& blobs, const Guessing& guessing);

}  // namespace doppio
