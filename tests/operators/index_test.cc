#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Index = OperatorTest;
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Index);

// Scattered over [low, high).
Tensor Numbers(const TensorSpec& spec, int64_t low, int64_t high) {
  return Generate(spec, [=](int64_t i) { return low + (i * i / 3 + i * 7919) % (high - low); });
}

Tensor With(const Tensor& tensor, int64_t position, Real value) {
  Reals values = Values(tensor);
  values[position] = value;
  return Make(tensor.spec(), values);
}

TEST_P(Index, GathersSlicesOfEverySize) {
  for (const DType index_type : {kInt32, kInt64}) {
    for (const int64_t bytes : {1, 2, 3, 4, 8, 48, 1101}) {
      for (const bool match_outer : {false, true}) {
        const Tensor data = Sample({kUInt8, {3, 11, bytes}});
        const Tensor indices =
            Numbers({index_type, match_outer ? Shape{3, 37} : Shape{37}}, -11, 11);
        const Reals values = Values(data);
        const Reals places = Values(indices);
        const Tensor expected = Generate({kUInt8, {3, 37, bytes}}, [&](int64_t i) {
          const auto place = static_cast<int64_t>(places[i / bytes % indices.size()] + 11) % 11;
          return values[(i / bytes / 37 * 11 + place) * bytes + i % bytes];
        });
        const Arguments arguments = {
            {"axis", 1}, {"match_outer", match_outer}, {"wrap_indices", 1}};
        for (const int offset : {0, 1}) {
          EXPECT_TRUE(Same(Apply("Gather", {LaidOut(data, device(), offset), indices}, arguments),
                           expected))
              << index_type << " indices, slices of " << bytes;
        }
      }
    }
  }
}

TEST_P(Index, GatherKeepsScalesAndTakesAnyShapeOfIndices) {
  const Tensor data = Make({kQInt8, {3, 2}, {{1, 2}, {0, 0}, 1}}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(Same(Apply("Gather", {data, Make({kInt32, {2, 1}}, {-1, 0})}),
                   Make({kQInt8, {2, 1, 2}, {{1, 2}, {0, 0}, 2}}, {5, 6, 1, 2})));
  const Tensor matrix = Make({2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(Same(Apply("BatchGather", {matrix, Make({kInt64, {}}, {1})}), Make({2}, {2, 4})));
  EXPECT_EQ(Apply("Gather", {matrix, Make({kInt64, {0}}, {})}).shape(), (Shape{0, 2}));
}

TEST_P(Index, InterleavesChannels) {
  for (const DType dtype : {kUInt8, kInt32}) {
    for (const int64_t groups : {2, 3, 4, 5}) {
      const Tensor x = Sample({dtype, {3, groups * 21}});
      const Reals values = Values(x);
      const Tensor expected = Generate(x.spec(), [&](int64_t i) {
        const int64_t channel = i % (groups * 21);
        return values[i - channel + channel % groups * 21 + channel / groups];
      });
      EXPECT_TRUE(Same(Apply("ChannelShuffle", {x}, {{"group", groups}}), expected)) << x.spec();
    }
  }
}

TEST_P(Index, AnIndexOutOfRangeIsAnError) {
  const Tensor data = Numbers({kFloat32, {5}}, 0, 9);
  const Tensor lengths = Make({kInt32, {1}}, {37});
  for (const DType dtype : {kInt32, kInt64}) {
    for (const Real wrong : {Real{5}, Real{-6}, Highest(dtype), Lowest(dtype)}) {
      for (const int place : {1, 36}) {
        const Tensor indices = With(Numbers({dtype, {37}}, 0, 5), place, wrong);
        EXPECT_ERROR(Apply("Gather", {data, indices}), "Gather", "float32[5]",
                     "an index is out of range");
        EXPECT_ERROR(Apply("SparseLengthsSum", {data, indices, lengths}), "0 to 4");
        EXPECT_ERROR(Apply("OneHot", {indices, Make({kInt64, {}}, {5})}), "OneHot", "0 to 4");
      }
    }
  }
  const Tensor last = Make({kInt32, {1}}, {-1});
  EXPECT_ERROR(Apply("BatchGather", {Make({1, 2}, {1, 2}), last}), "BatchGather",
               "an index is out of range");
  EXPECT_ERROR(Apply("Gather", {Make({0, 2}, {}), last}), "out of range");
}

TEST_P(Index, OneHot) {
  EXPECT_TRUE(Same(Apply("OneHot", {Make({kInt32, {2}}, {2, 0}), Make({kInt64, {1}}, {3})}),
                   Make({2, 3}, {0, 0, 1, 1, 0, 0})));
}

// Small integers make every order of summing exact.
Tensor Bags(DType dtype, const Tensor& data, const Reals& weights, const Reals& indices,
            const Reals& lengths, bool averages) {
  const int64_t columns = data.shape()[1];
  const Reals values = Values(data);
  Reals sums;
  int64_t first = 0;
  for (const Real length : lengths) {
    for (int64_t column = 0; column < columns; ++column) {
      Real sum = 0;
      for (int64_t i = first; i < first + length; ++i) {
        const int64_t row = indices.empty() ? i : static_cast<int64_t>(indices[i]);
        sum += values[row * columns + column] * (weights.empty() ? 1 : weights[i]);
      }
      sums.push_back(averages && length > 0 ? sum / length : sum);
    }
    first += static_cast<int64_t>(length);
  }
  return Make({dtype, {std::ssize(lengths), columns}}, sums);
}

TEST_P(Index, SumsEmbeddingBags) {
  const Reals runs = {3, 0, 300, 1, 0};
  for (const DType dtype : kFloatTypes.members()) {
    for (const int64_t columns : {1, 6, 83}) {
      SCOPED_TRACE(StrCat(dtype, ", ", columns, " columns"));
      const DType sum = dtype == kFloat64 ? kFloat64 : kFloat32;
      const DType index_type = columns == 6 ? kInt64 : kInt32;
      const Tensor data = Numbers({dtype, {19, columns}}, -8, 9);
      const Tensor weights = Numbers({sum, {304}}, -2, 4);
      const Tensor indices = Numbers({index_type, {304}}, 0, 19);
      const Tensor lengths = Make({index_type, {5}}, runs);
      EXPECT_TRUE(Same(Apply("SparseLengthsSum", {data, indices, lengths}),
                       Bags(sum, data, {}, Values(indices), runs, false), {}));
      EXPECT_TRUE(Same(Apply("SparseLengthsMean", {data, indices, lengths}),
                       Bags(sum, data, {}, Values(indices), runs, true), {}));
      EXPECT_TRUE(Same(Apply("SparseLengthsWeightedSum", {data, weights, indices, lengths}),
                       Bags(sum, data, Values(weights), Values(indices), runs, false), {}));
    }
  }
}

TEST_P(Index, SumsManyRunsAndLongOnes) {
  const Tensor lengths = Numbers({kInt32, {9001}}, 0, 3);
  const Reals runs = Values(lengths);
  const auto rows = static_cast<int64_t>(std::reduce(runs.begin(), runs.end()));
  for (const DType dtype : {kInt8, kFloat16}) {
    const Tensor data = Numbers({dtype, {rows, 3}}, -128, 128);
    const bool averages = dtype == kFloat16;
    EXPECT_TRUE(Same(Apply(averages ? "LengthsMean" : "LengthsSum", {data, lengths}),
                     Bags(dtype, data, {}, {}, runs, averages), {}));
  }
  constexpr int64_t kMany = 1 << 20;
  const Tensor tenths = Tensor::From({kMany}, std::vector(kMany, 0.1F));
  EXPECT_TRUE(Same(Apply("LengthsSum", {tenths, Make({kInt32, {1}}, {kMany})}),
                   Make({1}, {kMany * 0.1L}), {.relative = 1e-5}));
  EXPECT_TRUE(Same(Apply("LengthsSum", {Make({0}, {}), Make({kInt32, {1}}, {0})}), Make({1}, {0})));
}

TEST_P(Index, LengthsMustAddUp) {
  const Real most = Highest(kInt64);
  for (const Reals& runs : std::vector<Reals>{{1, 1}, {3, 1}, {4, -1}, {most, most, 5}, {}}) {
    const Tensor lengths = Make({kInt64, {std::ssize(runs)}}, runs);
    EXPECT_ERROR(Apply("LengthsSum", {Make({3}, {1, 2, 3}), lengths}), "LengthsSum", "the 3 rows");
  }
}

// The places in a row from the largest element down, with NaN first.
Ints Ranking(const Reals& row) {
  Ints places(row.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, [&](int64_t a, int64_t b) {
    return !std::isnan(row[b]) && (std::isnan(row[a]) || row[a] > row[b]);
  });
  return places;
}

TEST_P(Index, TopKIsAStableSort) {
  for (const DType dtype : {kInt8, kInt64, kFloat16, kFloat32, kFloat64}) {
    const Tensor x = Sample({dtype, {3, 1301}});
    const Reals all = Values(x);
    for (const int64_t k : {1, 70, 1301}) {
      Reals values;
      Ints indices;
      for (auto row = all.begin(); row != all.end(); row += 1301) {
        const Ints ranking = Ranking({row, row + 1301});
        indices.insert(indices.end(), ranking.begin(), ranking.begin() + k);
        for (int64_t i = 0; i < k; ++i) values.push_back(row[ranking[i]]);
      }
      const Tensors top = RunAll("TopK", {x}, 2, {{"k", k}});
      EXPECT_TRUE(Same(top[0], Make({dtype, {3, k}}, values))) << dtype << ", k " << k;
      EXPECT_TRUE(Same(top[1], Tensor::From({3, k}, indices))) << dtype << ", k " << k;
    }
  }
}

TEST_P(Index, TopKAlongAnyAxisAndPastItsEnd) {
  const Tensors top =
      RunAll("TopK", {Make({2, 2}, {1, 4, 3, 2}), Make({kInt32, {1}}, {3})}, 3, {{"axis", 0}});
  EXPECT_TRUE(Same(top[0], Make({3, 2}, {3, 4, 1, 2, 0, 0})));
  EXPECT_TRUE(Same(top[1], Make({kInt64, {3, 2}}, {1, 0, 0, 1, -1, -1})));
  EXPECT_TRUE(Same(top[2], Make({kInt64, {6}}, {2, 1, 0, 3, -1, -1})));
  EXPECT_TRUE(Same(Apply("TopK", {Make({1, 0}, {})}, {{"k", 1}}), Make({1, 1}, {0})));
  EXPECT_EQ(Apply("TopK", {Make({1, 1}, {1})}, {{"k", 0}}).shape(), (Shape{1, 0}));
}

TEST_P(Index, ArgMaxAndArgMinPreferNaNThenTheFirst) {
  const Tensor x = Make({3, 4}, {1, 5, 5, 1, 2, kInf, kNaN, kNaN, -kInf, -kInf, -kInf, -kInf});
  EXPECT_TRUE(Same(Apply("ArgMax", {x}), Make({kInt64, {3, 1}}, {1, 2, 0})));
  EXPECT_TRUE(Same(Apply("ArgMin", {x}, {{"keepdims", false}}), Make({kInt64, {3}}, {0, 2, 0})));
  const Tensor close = Make({kInt64, {2, 1}}, {0x1p53L, 0x1p53L + 1});
  EXPECT_TRUE(Same(Apply("ArgMax", {close}, {{"axis", 0}}), Make({kInt64, {1, 1}}, {1})));
}

}  // namespace
}  // namespace doppio::test
