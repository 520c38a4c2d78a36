#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

// Feeds the blobs of a file that Save or Checkpoint wrote, readers aside, and those that a plan
// added in order to resume. A file that is refused changes nothing.
DOPPIO_API void LoadCheckpoint(const std::filesystem::path& file, Workspace& workspace);

// The operators of `net` that compute `outputs` from `inputs`, set for inference, and an init net
// that holds the workspace's values of the other blobs that they read. `net` may be a training net.
DOPPIO_API Model ExportModel(const Net& net, const Workspace& workspace,
                             const std::vector<std::string>& inputs,
                             const std::vector<std::string>& outputs);

}  // namespace doppio
