#pragma once

// Blobs to and from a minidb, as Caffe2's Save and Load have them. Errors begin with the path.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/runtime/io/plan_state.h"

namespace doppio::io {

using NamedBlob = std::pair<std::string, Blob>;

inline constexpr int64_t kDefaultChunkSize = 1'000'000;
inline constexpr std::string_view kChunkMark = "#%";
// Begins the names of what a plan adds to a checkpoint so as to resume from it.
inline constexpr std::string_view kReservedPrefix = "__doppio__/";

inline constexpr std::string_view kStateKey = "__doppio__/state";

// A tensor, a std::string or a RowReader.
bool CanSave(const Blob& blob);

// Writes the file whole or not at all. A chunk size of 0 leaves each tensor in one piece.
void SaveBlobs(const std::vector<NamedBlob>& blobs, const std::filesystem::path& file,
               int64_t chunk_size);

enum class Readers : uint8_t { kOpen, kLeaveOut };

// Those blobs whose names are wanted, on the host. Fails unless each of them is whole, and the
// file's checksums hold, if it has them.
std::map<std::string, Blob> LoadBlobs(const std::filesystem::path& file,
                                      const std::function<bool(const std::string&)>& is_wanted,
                                      Readers readers = Readers::kOpen);

// What a plan added to a checkpoint, if it did. Only that record is read.
std::optional<SavedState> LoadPlanState(const std::filesystem::path& file);

}  // namespace doppio::io
