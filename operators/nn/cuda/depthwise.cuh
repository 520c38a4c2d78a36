// A convolution with one channel a group. A thread takes kWidth channels of a tile of kTall x kWide
// outputs, and reads each input of it once. A block has kLanes such runs of channels, whose weights
// it keeps in shared memory.

INLINE void Run(const Inputs& inputs, const Outputs& outputs, const Parameters& p) {
  constexpr int kChannels = kLanes * kWidth;
  constexpr int kTaps = kTapsDown * kTapsAcross;
  constexpr int kSpan = (kWide - 1) * kStrideAcross + (kTapsAcross - 1) * kDilationAcross + 1;
  // With a dilation, a tile is one output tall.
  constexpr int kLines = (kTall - 1) * kStrideDown + kTapsDown;

  const u32 first_channel = blockIdx.x % p.runs * kChannels;
  const u32 channel = first_channel + threadIdx.x % kLanes * kWidth;
  const u32 tile = (blockIdx.x / p.runs * kThreads + threadIdx.x) / kLanes;
  const u32 left = tile % p.tiles_across * kWide;
  const u32 top = tile / p.tiles_across % p.tiles_down * kTall;
  const u32 image = tile / p.tiles_across / p.tiles_down;
  WaitForEarlierKernels();

  __shared__ Vector<float, kWidth> weights[kTaps][kLanes];
  for (u32 i = threadIdx.x; i < kChannels * kTaps; i += kThreads) {
    const u32 own = i % kChannels;
    const u32 at = min(first_channel + own, p.outputs - 1) * kTaps + i / kChannels;
    weights[i / kChannels][own / kWidth].lanes[own % kWidth] =
        Read<kXBytes>((const u8*)inputs.at[1] + at * kXBytes).template Element<kXBytes>(0);
  }
  __syncthreads();
  if (channel >= p.outputs || image >= p.images) return;

  float sums[kTall][kWide][kWidth] = {};
  const i32 first_column = left * kStrideAcross - p.pad_left;
#pragma unroll(kTaps <= 9 ? kLines : 1)
  for (int line = 0; line < kLines; ++line) {
    const u32 row = top * kStrideDown + line * kDilationDown - p.pad_top;
    const i64 pixel = (i64(image) * p.x_height + i32(row)) * p.x_width + first_column;
    const u8* const start = (const u8*)inputs.at[0] + (pixel * p.x_pitch + channel) * kXBytes;
    float x[kSpan][kWidth];
    FOR(i, kSpan) {
      Words<kWidth * kXBytes> words = {};
      if (row < p.x_height && u32(first_column + i) < p.x_width)
        words = Read<kWidth * kXBytes>(start + i * kXBytes * p.x_pitch);
      FOR(j, kWidth) x[i][j] = words.template Element<kXBytes>(j);
    }
    FOR(down, kTall) {
      const u32 tap_row = line - down * kStrideDown;
      if (tap_row >= kTapsDown) continue;
      FOR(tap, kTapsAcross) {
        const auto w = weights[tap_row * kTapsAcross + tap][threadIdx.x % kLanes];
        FOR(across, kWide) FOR(j, kWidth) {
          float& sum = sums[down][across][j];
          sum = fmaf(x[across * kStrideAcross + tap * kDilationAcross][j], w.lanes[j], sum);
        }
      }
    }
  }

  FOR(down, kTall) {
    u32 rows[kWide], columns[kWide];
    bool wanted[kWide];
    FOR(across, kWide) {
      rows[across] = (image * p.y_height + top + down) * p.y_width + left + across;
      columns[across] = channel;
      wanted[across] = top + down < p.y_height && left + across < p.y_width;
    }
    Finish(inputs, outputs, p, sums[down], rows, columns, wanted);
  }
}
