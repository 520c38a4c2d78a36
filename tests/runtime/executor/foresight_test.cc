#include "doppio/runtime/executor/foresight.h"

#include <gtest/gtest.h>

namespace doppio::test {
namespace {

// A net's only input, which has some rows of eight.
class Rows final : public BlobReader {
 public:
  explicit Rows(int64_t rows) : blob_(Tensor::From({rows, 8}, Floats(rows * 8))) {}
  const Blob& Read(BlobId /*blob*/) const override { return blob_; }
  Steadiness SteadinessOf(BlobId /*blob*/) const override { return Steadiness::kChanges; }
  Tensor ReadValues(BlobId /*blob*/) override { return blob_.tensor(); }

 private:
  Blob blob_;
};

class ForesightTest : public testing::Test {
 protected:
  // Finds each executable as a session does, and returns how many were foreseen.
  int Follow(const Ints& lengths) {
    int foreseen = 0;
    for (const int64_t length : lengths) {
      Rows rows(length);
      if (auto linked = foresight_.Take(rows, Folding::kShifts)) {
        const Graph& graph = linked->executable().graph;
        EXPECT_EQ(graph.values[graph.outputs.back().value].spec.shape, Shape({2 * length, 8}));
        foresight_.Retire(std::move(linked));
        ++foreseen;
      } else {
        foresight_.Observe(executables_.Get(0, kept_, rows, Folding::kShifts), rows);
      }
    }
    return foreseen;
  }

  static Ints Steps(int64_t first, int64_t step, int64_t count) {
    Ints lengths;
    for (int64_t i = 0; i < count; ++i) lengths.push_back(first + i * step);
    return lengths;
  }

 private:
  static Net Doubling() {
    Net net;
    net.operators = {{"Relu", {"x"}, {"r"}}, {"Concat", {"x", "r"}, {"y"}, {{"axis", 0}}}};
    return net;
  }

  ExecutableCache executables_{Doubling(), Options(), kFeedAlignment};
  DeviceQueues queues_{{}};
  KeptBlobs kept_ = std::make_shared<const std::vector<bool>>(executables_.net().num_blobs(), true);
  Foresight foresight_{executables_, queues_, kept_, 3};
};

TEST_F(ForesightTest, FollowsASeriesAndThenAnother) {
  EXPECT_GE(Follow(Steps(20, 1, 60)), 50);
  EXPECT_GE(Follow(Steps(101, 3, 20)), 15);
}

TEST_F(ForesightTest, ForeseesNothingOfLengthsWithNoOrder) {
  EXPECT_EQ(Follow({20, 31, 23, 47, 29, 53, 37, 41, 59, 22}), 0);
}

TEST_F(ForesightTest, ASeriesMayRunIntoSizesThatCannotBe) {
  EXPECT_GE(Follow(Steps(40, -1, 41)), 25);
  EXPECT_EQ(Follow({7}), 0);
}

}  // namespace
}  // namespace doppio::test
