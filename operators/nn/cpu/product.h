#pragma once

// A matrix product, cut into pieces that fit the caches and that threads can share. The rows of A
// may overlap and have gaps, so a convolution is one such product on its padded input.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/operators/nn/cpu/strips.h"

namespace doppio::cpu {

// A strip this deep stays in the second-level cache, beside a block of rows and the next strip.
inline constexpr int64_t kChunkDepth = 512;

struct ProductShape {
  struct Dimension {
    int64_t size = 1;
    Row step{};
  };

  DType dtype = DType::kFloat32;
  std::array<Dimension, 4> rows{};  // A nest, outermost first.
  std::vector<Span> spans{};
  int64_t a_step = 0;
  int64_t depth = 0;    // Of a panel.
  int64_t columns = 0;  // Of a group.
  // Each group has its own panels and columns of Y, and starts `group_step` further along A's row.
  int64_t groups = 1;
  int64_t group_step = 0;
  Clamp clamp{};
  // Set if B is not packed. Each piece of it is then packed into Operands::scratch.
  std::optional<MatrixSteps> b_steps{};
};

class Product {
 public:
  Product(ProductShape shape, int threads);

  int64_t items() const { return blocks_ * shape_.groups * strips_; }
  // For each thread, if B is not packed.
  int64_t scratch_bytes() const;
  // Does the items that it can take. Those of several products of this shape are numbered on, and
  // `operands_of` says where each product lies.
  template <class OperandsOf>
  void Run(Queues::Taker& taker, const OperandsOf& operands_of) const {
    Block block;
    while (const std::optional<int64_t> item = taker.Next())
      RunItem(operands_of(*item / items()), *item % items(), block);
  }
  // The same for one product. It calls `finish(rows, columns)` for each part that it has done,
  // while that is still in the cache.
  template <class Finish>
  void RunAndFinish(Queues::Taker& taker, const Operands& operands, const Finish& finish) const {
    Block block;
    Range done;
    const auto flush = [&] {
      if (done.size() == 0) return;
      const int64_t strips = shape_.groups * strips_;
      const int64_t first = done.begin % strips;
      finish(Range{0, rows_}.Piece(done.begin / strips, blocks_),
             Range{ColumnOf(first), ColumnOf(first + done.size())});
    };
    while (const std::optional<int64_t> item = taker.Next()) {
      if (*item != done.end || *item % (shape_.groups * strips_) == 0 ||
          done.size() * kernel_.columns >= kMostUnfinishedColumns) {
        flush();
        done.begin = *item;
      }
      RunItem(operands, *item, block);
      done.end = *item + 1;
    }
    flush();
  }

  // Does the items [begin, end) of one product, in either order.
  void Run(const Operands& operands, Range range, bool last_first) const {
    Block block;
    for (int64_t i = 0; i < range.size(); ++i)
      RunItem(operands, last_first ? range.end - 1 - i : range.begin + i, block);
  }

 private:
  static constexpr int64_t kBlockRows = 240;
  static constexpr int64_t kMostUnfinishedColumns = 512;

  // The rows of the last item.
  struct Block {
    int64_t index = -1;
    std::array<Row, kBlockRows> rows;
  };

  int64_t ChooseBlocks(int shares) const;
  void CutDepth();
  void RunItem(const Operands& operands, int64_t item, Block& block) const;
  void ListRows(int64_t first, std::span<Row> rows) const;
  void RunStrip(const Operands& operands, std::span<const Row> rows, int64_t index) const;
  // Of a strip, counted through all the groups.
  int64_t ColumnOf(int64_t index) const {
    return index / strips_ * shape_.columns + index % strips_ * kernel_.columns;
  }
  int64_t FilterOffset(int64_t index) const;

  ProductShape shape_;
  StripKernel kernel_;
  int64_t element_;
  int64_t strips_;  // Of a group.
  int64_t rows_ = 1;
  int64_t blocks_ = 1;
  std::vector<std::vector<Span>> chunks_;
};

}  // namespace doppio::cpu
