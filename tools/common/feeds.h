#pragma once

#include <string>
#include <unordered_set>

#include "doppio/core/net.h"
#include "doppio/runtime/workspace.h"
#include "doppio/tools/net_runner/flags.h"

namespace doppio::net_runner {

// A workspace with the request's npz files and inputs; a later one wins.
Workspace LoadFeeds(const Request& request);

using BlobNames = std::unordered_set<std::string>;

// Adds every blob that the net, or a net inside it, names.
void AddBlobNames(const Net& net, BlobNames& names);
// A placeholder from the init net would otherwise hide a misspelt feed.
void WarnOfUnusedFeeds(const Workspace& feeds, const BlobNames& used);

Net WarnIfEmpty(Net net);
// The feeds win over the init net, and that over the weights that came with the net. `used` are the
// blobs of the other nets.
Workspace MakeWorkspace(const Request& request, BlobNames used, Net weights = {});

}  // namespace doppio::net_runner
