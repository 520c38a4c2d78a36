#include "doppio/core/cpu/worker.h"

#include <algorithm>
#include <cstring>

namespace doppio::cpu {
namespace {

// A ragged row is copied to and from buffers. From this length on it is cheaper to cut off its end.
constexpr int64_t kMinCutRow = 256;

// Bypassing the cache gains nothing for lines that were just read.
bool WritesInPlace(const CompiledLoop& loop, const KernelCall& call) {
  void* const* inputs_end = call.inputs + loop.inputs.size();
  return std::find_first_of(call.inputs, inputs_end, call.outputs,
                            call.outputs + loop.outputs.size()) != inputs_end;
}

}  // namespace

int64_t Worker::ScratchBytes(const CompiledLoop& loop) {
  const int64_t tables = std::ssize(loop.buffer_offsets) * (sizeof(void*) + sizeof(Contents));
  return loop.buffer_bytes + RoundUp(tables, kGranule);
}

Worker::Worker(const CompiledLoop& loop, const KernelCall& call, std::byte* scratch,
               Accumulator* accumulator)
    : loop_(loop),
      call_(call),
      accumulator_(accumulator),
      slots_(reinterpret_cast<void**>(scratch + loop.buffer_bytes)),
      contents_(reinterpret_cast<Contents*>(slots_ + loop.buffer_offsets.size())),
      buffers_(scratch),
      streams_(loop.streams && !WritesInPlace(loop, call)) {
  for (int32_t slot = 0; slot < std::ssize(loop.buffer_offsets); ++slot) {
    slots_[slot] = Buffer(slot);
    contents_[slot].count = 0;
  }
  slots_[kStatusSlot] = call.status;
  for (const Source& source : loop.prologue.sources) {
    loop.moves->splat(slots_[source.slot], call.inputs[source.index],
                      loop.inputs[source.index].size);
  }
  for (const Step& step : loop.prologue.steps) step.function(step, slots_, step.uniform_count);
}

Worker::~Worker() {
  if (streams_) loop_.moves->finish_streams();
}

void Worker::Run(Tile& tile, int64_t count) {
  const bool may_cut = loop_.tiling.is_rows() && loop_.tiling.capacity() >= kMinCutRow;
  while (true) {
    may_cut ? RunRow(tile) : RunPiece(tile);
    if (--count == 0) return;
    loop_.tiling.Advance(tile);
  }
}

void Worker::RunRow(Tile& tile) {
  const int last = loop_.tiling.last();
  const int64_t begin = tile.origin[last];
  const int64_t end = begin + tile.count;
  while (tile.origin[last] < end) {
    tile.count = end - tile.origin[last];
    tile.count = tile.extent[last] = PieceLength(tile);
    RunPiece(tile);
    tile.origin[last] += tile.count;
  }
  tile.origin[last] = begin;
  tile.count = tile.extent[last] = end - begin;
}

// Whole granules up to the next edge of a mask, or the one that holds the edge, or the ragged end.
int64_t Worker::PieceLength(const Tile& rest) const {
  if (rest.count <= kGranule) return rest.count;
  int64_t length = rest.count;
  for (const int32_t mask : loop_.masks) {
    const Operand& affine = loop_.affines[mask];
    length = SameSignRun(affine.OffsetOf(rest), affine.strides.back(), length);
  }
  if (length == rest.count && length < kMinCutRow) return length;
  return std::max(length / kGranule * kGranule, kGranule);
}

const Routine& Worker::RoutineFor(const Tile& piece) const {
  int number = 0;
  for (const int32_t mask : loop_.masks) {
    const auto [least, greatest] = RangeOf(loop_.affines[mask], piece);
    MaskState state = MaskState::kMixed;
    if (least >= 0) state = MaskState::kTrue;
    if (greatest < 0) state = MaskState::kFalse;
    number = number * kMaskStates + static_cast<int>(state);
  }
  return loop_.routines[number];
}

std::byte* Worker::OutputAt(size_t output, const Tile& piece) const {
  const Operand& operand = loop_.outputs[output];
  return static_cast<std::byte*>(call_.outputs[output]) + operand.OffsetOf(piece) * operand.size;
}

void Worker::RunPiece(const Tile& piece) {
  const Routine& routine = RoutineFor(piece);
  for (const Source& source : routine.sources) {
    source.primitive == Primitive::kLoad ? BindInput(source, piece) : BindAffine(source, piece);
  }
  const auto is_direct = [&](size_t output) {
    const Operand& operand = loop_.outputs[output];
    return routine.sinks[output].is_direct && !streams_ && operand.layout == Layout::kDense &&
           piece.count * operand.size % kGranule == 0;
  };
  for (size_t output = 0; output < routine.sinks.size(); ++output) {
    if (is_direct(output)) slots_[routine.sinks[output].slot] = OutputAt(output, piece);
  }
  RunSteps(routine, piece);
  if (routine.reduced_slot >= 0) accumulator_->Add(piece, slots_[routine.reduced_slot]);
  for (size_t output = 0; output < routine.sinks.size(); ++output) {
    const int32_t slot = routine.sinks[output].slot;
    if (is_direct(output)) {
      slots_[slot] = Buffer(slot);
    } else {
      Store(output, static_cast<const std::byte*>(slots_[slot]), piece);
    }
  }
}

// A share of a later tile is prefetched before each step, so that memory works while steps do.
void Worker::RunSteps(const Routine& routine, const Tile& piece) {
  const int64_t steps = std::ssize(routine.steps);
  const bool prefetches = loop_.prefetch_distance != 0 && steps > 1;
  const int64_t share = prefetches ? DivideUp(piece.count, steps) : 0;
  int64_t prefetched = 0;
  for (const Step& step : routine.steps) {
    if (prefetches) {
      Prefetch(routine, prefetched, std::min(prefetched + share, piece.count));
      prefetched += share;
    }
    step.function(step, slots_, step.uniform_count != 0 ? step.uniform_count : piece.count);
  }
}

void Worker::Prefetch(const Routine& routine, int64_t begin, int64_t end) const {
  for (const Source& source : routine.sources) {
    if (source.primitive != Primitive::kLoad) continue;
    const Operand& input = loop_.inputs[source.index];
    const int64_t ahead = input.strides[loop_.prefetch_dimension] * loop_.prefetch_distance;
    if (input.layout != Layout::kDense || ahead == 0) continue;
    const auto* later = static_cast<const std::byte*>(slots_[source.slot]) + ahead * input.size;
    for (int64_t i = RoundUp(begin * input.size, kGranule); i < end * input.size; i += kGranule) {
      __builtin_prefetch(later + i, /*rw=*/0, /*locality=*/2);
    }
  }
}

void Worker::BindInput(const Source& source, const Tile& piece) {
  const Operand& input = loop_.inputs[source.index];
  const int64_t offset = input.OffsetOf(piece);
  std::byte* first = static_cast<std::byte*>(call_.inputs[source.index]) + offset * input.size;
  if (input.layout == Layout::kDense) {
    const int64_t bytes = piece.count * input.size;
    const bool has_room = RoundUp(bytes, kGranule) <= (input.end - offset) * input.size;
    slots_[source.slot] = has_room ? first : Buffer(source.slot);
    if (!has_room) loop_.moves->pad(Buffer(source.slot), first, bytes);
  } else if (input.layout == Layout::kUniform) {
    loop_.moves->splat(Buffer(source.slot), first, input.size);
  } else if (!Holds(source.slot, offset, piece)) {
    Gather(*loop_.moves, input, piece.extent, first, Buffer(source.slot));
  }
}

void Worker::BindAffine(const Source& source, const Tile& piece) {
  const Operand& affine = loop_.affines[source.index];
  const int64_t first = affine.OffsetOf(piece);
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

void Worker::Store(size_t output, const std::byte* values, const Tile& piece) const {
  const Operand& operand = loop_.outputs[output];
  std::byte* first = OutputAt(output, piece);
  if (operand.layout != Layout::kDense) {
    Scatter(*loop_.moves, operand, piece.extent, values, first, streams_);
  } else if (streams_) {
    loop_.moves->stream(first, values, piece.count * operand.size);
  } else {
    std::memmove(first, values, piece.count * operand.size);
  }
}

}  // namespace doppio::cpu
