#pragma once

// Nets to and from Caffe2's messages.

#include <string>

#include "doppio/core/net.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/net_file.h"
#include "doppio/runtime/io/source.h"

namespace doppio::io {

// Empties the arguments of `def` as it goes, so that weights are not held twice. `locations` may be
// null. Errors begin with `file` and the line.
Net TakeNet(NetDef& def, const Locations* locations, const std::string& file);

NetDef ToProto(const Net& net);

// The parts of those two, which leave functions aside.
Net TakeNetAt(NetDef& def, const Source& source);
Operator TakeOperator(OperatorDef& def, std::optional<Device> net_device, const Source& source);
Arguments TakeArguments(FunctionDef& def, const Source& source);
NetDef PlainProto(const Net& net);

}  // namespace doppio::io
