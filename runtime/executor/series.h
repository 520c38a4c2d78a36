#pragma once

#include <memory>
#include <vector>

#include "doppio/runtime/graph/build.h"

namespace doppio {

// Blobs whose sizes change by the same step from run to run, as a decoder's cache does.
class Series {
 public:
  // Null unless the three graphs are such runs. The blobs are as the last one assumes.
  static std::shared_ptr<const Series> Of(const Graph& first, const Graph& second,
                                          const Graph& third, const BlobReader& blobs);

  // Stand-ins, with no memory, for the blobs as they will be so many runs after the third.
  std::unique_ptr<BlobReader> After(int64_t runs) const;
  // Whether the blobs that change have the shapes of that run.
  bool IsAt(int64_t runs, const BlobReader& blobs) const;

 private:
  class Reader;

  struct Member {
    Graph::Assumption assumed;
    Blob stand_in;
    Shape growth{};  // Empty if there is none.
    Ints steps{};    // Likewise, of its values.

    Shape ShapeAfter(int64_t runs) const;
  };

  std::vector<Member> members_;  // By blob.
};

}  // namespace doppio
