#include "doppio/core/cpu/worker.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "doppio/core/base/integers.h"

namespace doppio::cpu {
namespace {

// A ragged row is copied to and from buffers. From this length on it is cheaper to cut off its end.
constexpr int64_t kMinCutRow = 256;

int64_t BytesToGranule(const void* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kGranule);
}

// The inputs whose memory an output is given.
uint64_t OverwrittenInputs(const CompiledLoop& loop, const KernelCall& call, size_t output) {
  uint64_t inputs = 0;
  for (size_t i = 0; i < loop.inputs.size(); ++i) {
    if (call.inputs[i] == call.outputs[output]) inputs |= InputBit(i);
  }
  return inputs;
}

// Bypassing the cache gains nothing for lines that were just read.
bool WritesInPlace(const CompiledLoop& loop, const KernelCall& call) {
  return std::ranges::any_of(std::views::iota(size_t{0}, loop.outputs.size()), [&](size_t output) {
    return OverwrittenInputs(loop, call, output) != 0;
  });
}

}  // namespace

int64_t Worker::ScratchBytes(const CompiledLoop& loop) {
  const int64_t tables = std::ssize(loop.buffer_offsets) * (sizeof(void*) + sizeof(Contents));
  return loop.buffer_bytes + RoundUp(tables, kGranule);
}

Worker::Worker(const CompiledLoop& loop, const KernelCall& call, std::byte* scratch,
               Accumulator* accumulator, Block* block)
    : loop_(loop),
      call_(call),
      accumulator_(accumulator),
      block_(block),
      slots_(reinterpret_cast<void**>(scratch + loop.buffer_bytes)),
      contents_(reinterpret_cast<Contents*>(slots_ + loop.buffer_offsets.size())),
      buffers_(scratch),
      streams_(loop.streams && !WritesInPlace(loop, call)) {
  for (int32_t slot = 0; slot < std::ssize(loop.buffer_offsets); ++slot) {
    slots_[slot] = Buffer(slot);
    contents_[slot].count = 0;
  }

  for (const Source& source : loop.prologue.sources) {
    loop.moves->splat(slots_[source.slot], call.inputs[source.index],
                      loop.inputs[source.index].size);
  }
  for (const VectorOp& op : loop.prologue.ops) {
    op.function(op, {slots_, call.status, op.uniform_count});
  }
}

Worker::~Worker() {
  if (streams_ && block_ == nullptr) loop_.moves->finish_streams();
}

void Worker::Run(Tile& strip, int64_t count) {
  const Tiling& tiling = loop_.tiling;
  for (int64_t stacked = 0;; tiling.Advance(strip), --stacked) {
    if (stacked == 0) stacked = RunStrips(strip, count);
    if (--count == 0) return;
  }
}

// Runs one strip or, where `most` allows it, a stack of them. Returns how many.
int64_t Worker::RunStrips(Tile& strip, int64_t most) {
  const Tiling& tiling = loop_.tiling;
  const int d = loop_.stacked;
  const bool stacks = d >= 0 && most >= kStackDepth && accumulator_->takes_stack() &&
                      strip.origin[d] + kStackDepth * tiling[d].span <= tiling[d].size;
  const auto run = [&](Tile& tile) {
    if (!stacks) return RunTile(tile);
    accumulator_->AddStack(tile, InputAt(0, tile), loop_.inputs[0].strides[d] * tiling[d].span);
  };
  const int64_t count = stacks ? kStackDepth : 1;
  if (accumulator_ != nullptr) accumulator_->BeginStrips(count);
  if (tiling.has_long_strips()) {
    Tile tile;
    tiling.FirstTile(strip, tile);
    do run(tile);
    while (tiling.NextTile(strip, tile));
  } else {
    run(strip);
  }
  if (accumulator_ != nullptr) accumulator_->EndStrips(count);
  return count;
}

void Worker::RunTile(Tile& tile) {
  if (!loop_.tiling.is_rows() || tile.count < kMinCutRow ||
      (loop_.cut_unit > 0 && loop_.masks.empty()))
    return RunPiece(tile);
  const int last = loop_.tiling.last();
  const int64_t begin = tile.origin[last];
  const int64_t end = begin + tile.count;
  if (accumulator_ != nullptr) accumulator_->BeginPieces(tile);
  while (tile.origin[last] < end) {
    tile.count = end - tile.origin[last];
    tile.count = tile.extent[last] = PieceLength(tile);
    RunPiece(tile);
    tile.origin[last] += tile.count;
  }
  tile.origin[last] = begin;
  tile.count = tile.extent[last] = end - begin;
  if (accumulator_ != nullptr) accumulator_->EndPieces(tile);
}

// Whole granules up to the next edge of a mask, or the one that holds the edge, or the ragged end.
int64_t Worker::PieceLength(const Tile& rest) const {
  if (rest.count <= kGranule) return rest.count;
  if (streams_ && accumulator_ == nullptr) {
    // Only an aligned piece can be streamed as it is computed. A sum must not depend on addresses.
    const int64_t head = BytesToGranule(OutputAt(0, rest)) / loop_.outputs[0].size;
    if (head > 0 && loop_.outputs[0].layout == Layout::kDense) return head;
  }
  int64_t length = rest.count;
  for (const int32_t mask : loop_.masks) {
    const Operand& affine = loop_.affines[mask];
    length = SameSignRun(affine.OffsetOf(rest) + ShiftOf(mask), affine.strides.back(), length);
  }
  if (length == rest.count && length < kMinCutRow) return length;
  return std::max(length / kGranule * kGranule, kGranule);
}

const Routine& Worker::RoutineFor(const Tile& piece) const {
  int number = 0;
  for (const int32_t mask : loop_.masks) {
    const auto [least, greatest] = RangeOf(loop_.affines[mask], piece);
    MaskState state = MaskState::kMixed;
    if (least + ShiftOf(mask) >= 0) state = MaskState::kTrue;
    if (greatest + ShiftOf(mask) < 0) state = MaskState::kFalse;
    number = number * kMaskStates + static_cast<int>(state);
  }
  return loop_.routines[number];
}

std::byte* Worker::InputAt(size_t input, const Tile& piece) const {
  const Operand& operand = loop_.inputs[input];
  return static_cast<std::byte*>(call_.inputs[input]) + operand.OffsetOf(piece) * operand.size;
}

std::byte* Worker::OutputAt(size_t output, const Tile& piece) const {
  const Operand& operand = loop_.outputs[output];
  return static_cast<std::byte*>(call_.outputs[output]) + operand.OffsetOf(piece) * operand.size;
}

// The part of a piece that ops can write straight to the outputs, if its ends are worth cutting
// off.
Worker::Stretch Worker::MiddleOf(const Routine& routine, const Tile& piece) const {
  if (piece.count < kMinCutRow || loop_.cut_unit == 0 || routine.ops.empty())
    return {0, piece.count};
  const int64_t begin = streams_ ? BytesToGranule(OutputAt(0, piece)) / loop_.outputs[0].size : 0;
  return {begin, (piece.count - begin) / loop_.cut_unit * loop_.cut_unit};
}

// On a tiny tensor, calls would be much of the time.
[[gnu::flatten]] void Worker::RunPiece(const Tile& piece) {
  const Routine& routine = RoutineFor(piece);
  if (loop_.tiling.goes_by_rows()) return RunStretch(routine, piece, {0, piece.count});
  const Stretch middle = MiddleOf(routine, piece);
  const int64_t end = middle.begin + middle.count;
  const Stretch last = end < piece.count ? Stretch{end, piece.count - end} : middle;
  for (const Source& source : routine.sources) {
    source.primitive == Primitive::kLoad ? BindInput(source, piece, last)
                                         : BindAffine(source, piece);
  }
  for (int64_t begin = 0; begin < piece.count;) {
    const int64_t stop = begin < middle.begin ? middle.begin : begin < end ? end : piece.count;
    RunStretch(routine, piece, {begin, stop - begin});
    begin = stop;
  }
}

void Worker::RunStretch(const Routine& routine, const Tile& piece, Stretch stretch) {
  for (size_t output = 0; output < routine.sinks.size(); ++output) {
    const Sink& sink = routine.sinks[output];
    if (IsDirect(sink, output, piece, stretch)) slots_[sink.slot] = OutputAt(output, piece);
  }
  loop_.tiling.goes_by_rows() ? RunRows(routine, piece) : RunSteps(routine, stretch);
  if (routine.reduced_slot >= 0) {
    Lookaheads ahead{};
    if (!routine.prefetches.empty())
      Aim(ahead, &routine.prefetches[2 * routine.ops.size()], piece.count);
    accumulator_->Add(piece, slots_[routine.reduced_slot], ahead);
  }
  for (size_t output = 0; output < routine.sinks.size(); ++output) {
    const Sink& sink = routine.sinks[output];
    if (sink.is_direct && slots_[sink.slot] != Buffer(sink.slot)) {
      slots_[sink.slot] = Buffer(sink.slot);
    } else {
      Store(output, static_cast<const std::byte*>(slots_[sink.slot]), piece, stretch);
    }
  }
}

void Worker::RunSteps(const Routine& routine, Stretch stretch) {
  int64_t at = 0;
  const auto move_to = [&](int64_t element) {
    if (element == at) return;
    for (const auto& [slot, size] : routine.cursors)
      slots_[slot] = static_cast<std::byte*>(slots_[slot]) + (element - at) * size;
    at = element;
  };
  const int64_t end = stretch.begin + stretch.count;
  const int64_t chunk = loop_.tiling.has_chunks() && routine.ops.size() > 1 ? kChunk : end;
  for (int64_t first = stretch.begin; first < end; first += chunk) {
    move_to(first);
    RunOps(routine, std::min(chunk, end - first));
  }
  move_to(0);
}

// What an op writes past the end of a row, the next row writes over.
void Worker::RunRows(const Routine& routine, const Tile& piece) {
  const int last = loop_.tiling.last();
  const int64_t rows = piece.extent[last - 1];
  const int64_t columns = piece.extent[last];
  struct Walker {
    int32_t slot;
    int32_t splat_size;  // 0 unless it is one element for each row.
    std::byte* next;
    int64_t pitch;
  };
  std::array<Walker, Tiling::kMostInputsByRows> inputs;
  const auto walkers = std::span(inputs).first(routine.sources.size());
  for (size_t i = 0; i < walkers.size(); ++i) {
    const Source& source = routine.sources[i];
    const Operand& input = loop_.inputs[source.index];
    const int64_t offset = input.OffsetOf(piece);
    const int64_t pitch = input.strides[last - 1];
    Walker& walker = walkers[i] = {source.slot, input.layout == Layout::kUniform ? input.size : 0,
                                   InputAt(source.index, piece), pitch * input.size};
    const int64_t room =
        (input.end - offset - std::max<int64_t>(pitch, 0) * (rows - 1)) * input.size;
    if (walker.splat_size > 0 || room >= RoundUp(columns * input.size, kGranule)) continue;
    if (pitch == 0) {
      loop_.moves->pad(Buffer(source.slot), walker.next, columns * input.size);
    } else {
      Gather(*loop_.moves, input, piece.extent, walker.next, Buffer(source.slot));
      walker.pitch = columns * input.size;
    }
    walker.next = Buffer(source.slot);
  }

  const auto move_by = [&](int64_t elements) {
    for (const auto& [slot, size] : routine.cursors)
      slots_[slot] = static_cast<std::byte*>(slots_[slot]) + elements * size;
  };
  for (int64_t row = 0; row < rows; ++row, move_by(columns)) {
    for (auto& [slot, splat_size, next, pitch] : walkers) {
      splat_size > 0 ? loop_.moves->splat(slots_[slot], next, splat_size)
                     : void(slots_[slot] = next);
      next += pitch;
    }
    RunOps(routine, columns);
  }
  move_by(-rows * columns);
}

[[gnu::always_inline]] inline void Worker::RunOps(const Routine& routine, int64_t count) {
  Pass pass = {slots_, call_.status};
  const bool fetches_block = block_ != nullptr && block_->ahead[0].address != nullptr;
  for (size_t i = 0; i < routine.ops.size(); ++i) {
    const VectorOp& op = routine.ops[i];
    pass.count = op.uniform_count != 0 ? op.uniform_count : count;
    pass.streams = streams_ && !IsBuffer(slots_[op.result]);
    if (!routine.prefetches.empty()) Aim(pass.ahead, &routine.prefetches[2 * i], count);
    for (size_t k = 0; fetches_block && k < pass.ahead.size(); ++k) {
      Lookahead& ahead = block_->ahead[k];
      pass.ahead[k].address = std::exchange(
          ahead.address, ahead.address + ahead.bytes_per_granule * pass.count / kGranule);
      pass.ahead[k].bytes_per_granule = ahead.bytes_per_granule;
    }
    op.function(op, pass);
  }
}

bool Worker::IsDirect(const Sink& sink, size_t output, const Tile& piece, Stretch stretch) const {
  const Operand& operand = loop_.outputs[output];
  if (!sink.is_direct || operand.layout != Layout::kDense) return false;
  const int64_t run =
      loop_.tiling.goes_by_rows() ? piece.extent[loop_.tiling.last()] : stretch.count;
  if (run * operand.size % kGranule != 0) return false;
  if (sink.later_inputs != 0 && (sink.later_inputs & OverwrittenInputs(loop_, call_, output)) != 0)
    return false;
  return !streams_ || (!sink.is_read_again &&
                       BytesToGranule(OutputAt(output, piece) + stretch.begin * operand.size) == 0);
}

void Worker::Aim(Lookaheads& ahead, const Prefetch* prefetches, int64_t count) const {
  for (Lookahead& lookahead : ahead) {
    const auto& [slot, rate, share, distance] = *prefetches++;
    const int64_t offset = distance + share * rate * count / kGranule;
    lookahead.address = slot < 0 ? nullptr : static_cast<const std::byte*>(slots_[slot]) + offset;
    lookahead.bytes_per_granule = rate;
  }
}

void Worker::BindInput(const Source& source, const Tile& piece, Stretch last) {
  const Operand& input = loop_.inputs[source.index];
  const int64_t offset = input.OffsetOf(piece);
  std::byte* first = static_cast<std::byte*>(call_.inputs[source.index]) + offset * input.size;
  if (input.layout == Layout::kDense) {
    const bool has_room = RoundUp(last.count * input.size, kGranule) <=
                          (input.end - offset - last.begin) * input.size;
    slots_[source.slot] = has_room ? first : Buffer(source.slot);
    if (!has_room && !Holds(source.slot, offset, piece))
      loop_.moves->pad(Buffer(source.slot), first, piece.count * input.size);
  } else if (input.layout == Layout::kUniform) {
    loop_.moves->splat(Buffer(source.slot), first, input.size);
  } else if (!Holds(source.slot, offset, piece)) {
    Gather(*loop_.moves, input, piece.extent, first, Buffer(source.slot));
  }
}

void Worker::BindAffine(const Source& source, const Tile& piece) {
  const Operand& affine = loop_.affines[source.index];
  const int64_t first = affine.OffsetOf(piece) + ShiftOf(source.index);
  if (Holds(source.slot, first, piece)) return;
  if (source.primitive == Primitive::kMask) {
    FillMask(affine, piece, first, static_cast<uint8_t*>(slots_[source.slot]));
  } else {
    FillIndex(*loop_.moves, affine, piece, first, static_cast<int64_t*>(slots_[source.slot]));
  }
}

// If it does not, the caller is to fill it. At most two dimensions are ever cut short, so the count
// and the outer extent tell a piece's shape.
bool Worker::Holds(int32_t slot, int64_t offset, const Tile& piece) {
  const Contents wanted = {offset, piece.count, piece.extent[loop_.tiling.outermost()]};
  Contents& held = contents_[slot];
  if (held.count != 0 && held == wanted) return true;
  held = wanted;
  return false;
}

void Worker::Store(size_t output, const std::byte* values, const Tile& piece,
                   Stretch stretch) const {
  const Operand& operand = loop_.outputs[output];
  std::byte* first = OutputAt(output, piece);
  const int64_t skipped = stretch.begin * operand.size;
  if (operand.layout == Layout::kStrided) {
    Scatter(*loop_.moves, operand, piece.extent, values, first, streams_);
  } else if (streams_) {
    loop_.moves->stream(first + skipped, values + skipped, stretch.count * operand.size);
  } else {
    std::memmove(first + skipped, values + skipped, stretch.count * operand.size);
  }
}

}  // namespace doppio::cpu
