#pragma once

#include "doppio/core/arguments.h"
#include "doppio/core/loop/program.h"
#include "doppio/core/op_context.h"

#include "doppio/core/schema.h"

namespace doppio {

// An epilogue is a pointwise program that a layer runs on its result, seen as [pixels, channels].
// It is the argument of this name. Its input 0 is that result, and its others are the layer's last,
// from kFirstEpilogueInput on at the earliest, in that shape and with any strides. It writes the
// layer's last outputs; if it has as many results as there are outputs, the first replaces the
// layer's own, which has elements of the same size.
inline constexpr const char* kEpilogue = "epilogue";
inline constexpr size_t kFirstEpilogueInput = 4;

// A prologue is a program that gives a product its X, as [rows, depth], and may reduce along the
// depth. X then only has the spec. Its loads name the product's inputs by their own numbers, and
// those come after the epilogue's.
inline constexpr const char* kPrologue = "prologue";

// With an epilogue, the place of the residual holds an empty tensor if there is none.
inline bool HasResidual(const OpContext& layer) {
  return layer.num_inputs() > 3 && layer.input(3).size() > 0;
}

// Declares the argument, the inputs and the outputs, after the layer's own.
Schema WithEpilogue(Schema schema);
Schema WithPrologue(Schema schema);

Ints EncodeProgram(const Program& program);
DOPPIO_API Program DecodeProgram(const Ints& numbers);

}  // namespace doppio
