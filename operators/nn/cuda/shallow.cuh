// A product of halves whose depth is so small that moving its result takes most of the time.
//
// A warp keeps 32 rows of X in registers, and takes them past 32 outputs at a time. Tensor cores
// take terms and outputs in any order, so a thread reads eight terms at once, and is given eight
// neighbouring outputs.

INLINE void Run(const Inputs& inputs, const Outputs& outputs, const Parameters& p) {
  constexpr int kSteps = (kDepth + 31) / 32;
  const u32 group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const u32 first_row = blockIdx.x / p.strips * blockDim.x + threadIdx.x / 32 * 32 + group;
  const u32 begin = blockIdx.x % p.strips * p.strip_width;
  const auto read = [&](int input, u64 offset, int step) {
    const u32 term = 32 * step + 8 * member;
    return term < kDepth ? Read<16>((const u8*)inputs.at[input] + 2 * (offset + term))
                         : Words<16>{};
  };
  WaitForEarlierKernels();

  u32 rows[4];
  Words<16> x[4][kSteps];
  FOR(r, 4) {
    rows[r] = first_row + 8 * r;
    FOR(step, kSteps) x[r][step] = read(0, u64(min(rows[r], p.rows - 1)) * p.x_pitch, step);
  }
#pragma unroll 1
  for (u32 first = begin; first < min(begin + p.strip_width, p.outputs); first += 32) {
    float tiles[2][4][4] = {};
    FOR(step, kSteps) FOR(n, 4) {
      const u32 output = min(first + group / 2 * 8 + 2 * n + group % 2, p.outputs - 1);
      const Words<16> w = read(1, output * kDepth, step);
      FOR(m, 2) FOR(i, 2) {
        const u32 *upper = x[2 * m][step].at.lanes, *lower = x[2 * m + 1][step].at.lanes;
        const u32 factors[] = {upper[2 * i], lower[2 * i], upper[2 * i + 1], lower[2 * i + 1]};
        Cores::Multiply(factors, w.at.lanes[2 * i], w.at.lanes[2 * i + 1], tiles[m][n]);
      }
    }
    float sums[4][8];
    u32 columns[4];
    bool wanted[4];
    FOR(r, 4) {
      FOR(j, 8) sums[r][j] = tiles[r / 2][j / 2][r % 2 * 2 + j % 2];
      columns[r] = first + 8 * member;
      wanted[r] = rows[r] < p.rows && columns[r] < p.outputs;
    }
    Finish(inputs, outputs, p, sums, rows, columns, wanted);
  }
}
