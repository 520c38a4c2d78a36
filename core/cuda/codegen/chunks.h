#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/cuda/codegen/loop_writer.h"
#include "doppio/core/cuda/codegen/needs.h"

namespace doppio::cuda {

// The widest load or store.
inline constexpr int kVectorBytes = 16;

// A thread holds `count` chunks at once, each of `width` elements that follow one another along
// `dimension`. In the generated code `u` numbers the chunks and `j` the elements of one.
struct Chunking {
  int dimension = 0;
  int width = 1;
  int count = 1;
  // Chunks are cut from the flattened nest, and `position` is in scope beside the coordinates.
  // Only then may the dimension's size be no multiple of the width.
  bool is_flat = false;
};
// The largest element that is loaded or stored at each step along a dimension.
int WidestElement(const LoopNest& nest, int dimension);
// How many of an operand's elements one instruction can move.
int PieceWidth(const LoopNest& nest, const Access& access, const Chunking& chunking);
// How many chunks a thread should hold for about `bytes` of loads to be under way, within `most`.
int ChunksInFlight(const LoopNest& nest, const Chunking& chunking, int bytes, int most);

// Writes what is common to all kernels: for the chunks that a kernel gives a thread, every load,
// then the program, then every store. So an output may lie over an input.
class ChunkWriter {
 public:
  // What to compute: outputs by their numbers, and the terms of these instructions.
  struct Work {
    std::vector<size_t> outputs{};
    std::vector<int32_t> reductions{};
  };

  // Declares the variables of the chunks.
  ChunkWriter(LoopWriter& out, const Chunking& chunking);

  // In a loop over `u`, with the coordinates of the chunk's first element in scope: finds where
  // its elements lie. A chunk that is not `live` is neither loaded nor stored.
  void Locate(const std::string& live);
  // The same, for chunks that are cut from the flattened nest, from `position` alone.
  void LocateFlat(const std::string& live);

  // Defines "in<i>[u][j]". An input that the kernel does not Provide is loaded by Run.
  void Load(size_t input);
  void Provide(size_t input, const std::string& element);
  bool IsNeeded(size_t input) const { return !input_needs_[input].empty(); }

  // Computes and stores. Reduction i gets "terms<i>[u][j]", and its result is "fold<i>[j]".
  void Run(const Work& work);
  // Before Run(now). If all that `later` takes from its elements is one costly value, as a softmax
  // takes its powers, that value stays in registers in place of the inputs.
  void KeepFor(const Work& now, const Work& later);
  // All the outputs of a loop without reductions.
  void Run();

 private:
  // Something that has a value at each element: an operand's offset, or an affine function.
  struct Walk {
    std::string name;
    Affine function;
    std::string base{};
    bool is_dense = false;
  };

  std::string First(const Walk& walk);
  void LocateAcrossTwoRows();
  void UnflattenNest(const std::string& position);
  void DeclareChunks(const std::string& name, const Access& access, bool is_packed);
  bool IsPacked(const Access& access) const;
  std::string Pieces(const std::string& name, const Access& access, const std::string& verb,
                     const std::string& data) const;
  std::vector<bool> InstructionsFor(const Work& work, const std::vector<bool>& at_hand) const;
  bool VariesAlongTheRow(size_t index) const { return (extents_[index] & nest_.row) != 0; }
  bool LoadsWholeChunks(size_t index) const;
  void LoadAt(size_t index);
  void Compute(size_t index);
  void Store(size_t output);

  LoopWriter& out_;
  const LoopNest& nest_;
  Chunking chunking_;
  std::vector<AxisSet> extents_;
  std::vector<Need> needs_;
  std::vector<Need> input_needs_;
  std::vector<bool> is_defined_;  // By input.
  std::vector<bool> is_taken_;    // By instruction: an indexed load whose chunks are there.
  std::vector<bool> is_kept_;     // By instruction: it is in "kept<i>[u][j]".
  std::optional<size_t> to_keep_;
  std::vector<Walk> walks_;
};

}  // namespace doppio::cuda
