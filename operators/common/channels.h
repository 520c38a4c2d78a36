#pragma once

// Where an image has its channels.

#include <functional>

#include "doppio/operators/builtin.h"

namespace doppio {

// Whether the argument `order` is "NHWC" rather than "NCHW".
bool IsChannelsLast(const OpContext& op);
// For Schema::Validate. Any operator may be given `order`, which matters to one of images.
void RequireChannelsFirst(const Operator& op);
// The dimension of input 0 that holds the channels, by the argument `order`.
int ChannelAxis(const OpContext& op);
// Views, for a rank of 2 or more.
Part ToChannelsLast(Composer& op, const Part& part);
Part ToChannelsFirst(Composer& op, const Part& part);
// Gives `function` input 0 with its channels where they lie in memory, and returns the results in
// the net's `order`. So an NCHW view of a convolution's channels-last output is never transposed.
Parts InStoredOrder(Composer& op,
                    const std::function<Parts(const Part& x, int channel_axis)>& function);

}  // namespace doppio
