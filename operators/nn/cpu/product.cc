#include "doppio/operators/nn/cpu/product.h"

#include <algorithm>
#include <utility>

#include "doppio/core/base/integers.h"

#include "doppio/operators/nn/cpu/narrow_panels.h"

namespace doppio::cpu {
namespace {

// Each block reads all the weights again, which takes as long as this many more rows would.
constexpr int64_t kBlockOverhead = 12;
// With more than one, a thread on a slow core can be helped.
constexpr int kSharesPerThread = 2;

}  // namespace

Product::Product(ProductShape shape, int threads)
    : shape_(std::move(shape)), element_(static_cast<int64_t>(SizeOf(shape_.dtype))) {
  for (const ProductShape::Dimension& dimension : shape_.rows) rows_ *= dimension.size;
  kernel_ = rows_ == 1 ? FindRowKernel(shape_.dtype) : FindStripKernel(shape_.dtype);
  strips_ = DivideUp(shape_.columns, kernel_.columns);
  blocks_ = ChooseBlocks(threads == 1 ? 1 : kSharesPerThread * threads);
  CutDepth();
}

// The number of blocks of rows with which the largest share is the least.
int64_t Product::ChooseBlocks(int shares) const {
  const auto cost = [&](int64_t blocks) {
    return DivideUp(blocks * shape_.groups * strips_, shares) *
           (DivideUp(rows_, blocks) + kBlockOverhead);
  };
  const int64_t fewest = DivideUp(rows_, kBlockRows);
  int64_t best = fewest;
  for (int64_t blocks = fewest + 1; blocks < std::min(fewest + shares, rows_ + 1); ++blocks) {
    if (cost(blocks) < cost(best)) best = blocks;
  }
  return best;
}

// Joins the spans that touch, and deals them into chunks. A window's depth is dealt evenly. A
// matrix's may be padded with zeros, which must not move the cuts.
void Product::CutDepth() {
  int64_t total = 0;
  for (const Span& span : shape_.spans) total += span.depth;
  const int64_t limit = shape_.spans.size() == 1
                            ? kChunkDepth
                            : DivideUp(total, std::max<int64_t>(DivideUp(total, kChunkDepth), 1));
  const auto advanced = [&](const Span& span, int64_t terms) {
    return Span{span.a + terms * shape_.a_step, span.b + terms * kLineBytes, span.depth - terms};
  };
  chunks_.emplace_back();
  int64_t filled = 0;
  for (Span span : std::exchange(shape_.spans, {})) {
    while (span.depth > 0) {
      if (filled == limit) {
        chunks_.emplace_back();
        filled = 0;
      }
      std::vector<Span>& chunk = chunks_.back();
      const Span end = chunk.empty() ? span : advanced(chunk.back(), chunk.back().depth);
      if (chunk.empty() || end.a != span.a || end.b != span.b) chunk.push_back({span.a, span.b, 0});
      const int64_t terms = std::min(span.depth, limit - filled);
      chunk.back().depth += terms;
      filled += terms;
      span = advanced(span, terms);
    }
  }
}

int64_t Product::scratch_bytes() const {
  return RoundUp(kernel_.columns * element_, kLineBytes) * std::min(shape_.depth, kChunkDepth);
}

void Product::ListRows(int64_t first, std::span<Row> rows) const {
  const auto advance = [](Row& row, const Row& step, int64_t times) {
    row = {row.a + times * step.a, row.y + times * step.y, row.residual + times * step.residual};
  };
  const ProductShape::Dimension& inner = shape_.rows.back();
  for (auto next = rows.begin(); next != rows.end();) {
    int64_t index = first + (next - rows.begin());
    const int64_t run = std::min(inner.size - index % inner.size, rows.end() - next);
    Row row;
    for (size_t d = shape_.rows.size(); d-- > 0; index /= shape_.rows[d].size)
      advance(row, shape_.rows[d].step, index % shape_.rows[d].size);
    for (int64_t i = 0; i < run; ++i, advance(row, inner.step, 1)) *next++ = row;
  }
}

int64_t Product::FilterOffset(int64_t index) const {
  const int64_t group_bytes = RoundUp(shape_.columns * element_, kLineBytes);
  const int64_t at = index / strips_ * group_bytes + index % strips_ * kernel_.columns * element_;
  return at / kLineBytes * shape_.depth * kLineBytes + at % kLineBytes;
}

void Product::RunStrip(const Operands& operands, std::span<const Row> rows, int64_t index) const {
  const int64_t group = index / strips_;
  const int64_t column = index % strips_ * kernel_.columns;
  const int64_t offset = (group * shape_.columns + column) * element_;
  Strip strip = {.rows = rows,
                 .columns = std::min(kernel_.columns, shape_.columns - column),
                 .a = operands.x + group * shape_.group_step,
                 .a_step = shape_.a_step,
                 .panel_bytes = shape_.depth * kLineBytes,
                 .bias = operands.bias != nullptr ? operands.bias + offset : nullptr,
                 .residual = operands.residual != nullptr ? operands.residual + offset : nullptr,
                 .y = operands.y + offset};
  for (size_t c = 0; c < chunks_.size(); ++c) {
    const bool is_last = c + 1 == chunks_.size();
    Span packed;
    strip.spans = chunks_[c];
    if (const std::optional<MatrixSteps>& steps = shape_.b_steps;
        steps || operands.narrow != nullptr) {
      const Span& span = chunks_[c][0];
      packed = {span.a, 0, span.depth};
      strip.spans = {&packed, 1};
      strip.b = operands.scratch;
      strip.panel_bytes = span.depth * kLineBytes;
      if (!steps)
        operands.narrow->widen(*operands.narrow, column, strip.columns, span.b / kLineBytes,
                               span.depth, reinterpret_cast<float*>(operands.scratch));
      for (int64_t i = 0; steps && i < strip.columns; i += kLineBytes / element_) {
        const std::byte* from = operands.filter + span.b / kLineBytes * steps->row;
        kernel_.pack(from + (column + i) * steps->column, *steps, span.depth, strip.columns - i,
                     operands.scratch + i * element_ * span.depth);
      }
    } else if (!strip.spans.empty()) {
      const int64_t next = is_last ? (index + 1) % (shape_.groups * strips_) : index;
      strip.b = operands.filter + FilterOffset(index);
      strip.ahead = operands.filter + FilterOffset(next) +
                    (chunks_[is_last ? 0 : c + 1][0].b - strip.spans[0].b);
      strip.ahead_step = strip.panel_bytes;
      strip.ahead_count = DivideUp(strip.columns * element_, kLineBytes);
    }
    if (is_last) strip.clamp = shape_.clamp;
    kernel_.multiply(strip);
    strip.bias = strip.residual = nullptr;
    strip.continues = true;
  }
}

void Product::RunItem(const Operands& operands, int64_t item, Block& block) const {
  const int64_t strips = shape_.groups * strips_;
  const int64_t index = item / strips;
  const Range range = Range{0, rows_}.Piece(index, blocks_);
  const std::span rows = std::span(block.rows).first(range.size());
  if (std::exchange(block.index, index) != index) ListRows(range.begin, rows);
  RunStrip(operands, rows, item % strips);
}

}  // namespace doppio::cpu
