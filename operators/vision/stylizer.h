#pragma once

#include "doppio/core/net.h"

namespace doppio {

inline constexpr const char* kStylizerPreprocess = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess";
// The blob that is its third input where the net gives two.
inline constexpr const char* kStylizerNoise = "__CAFFE2_STYLIZER_NOISE__";

// The operator that draws that blob.
Operator StylizerNoiseFill(const Operator& preprocess);

}  // namespace doppio
