// What the generated kernels of layers share. NVRTC compiles them, after generated.cc has defined
// the constants that they name, `epilogue::Run` and the parameters.

using Cores = doppio::cuda::Halves<kIsBrain>;

template <int kBytes>
struct Words {
  // Of floats of kSize bytes.
  template <int kSize>
  INLINE float Element(int i) const {
    if constexpr (kSize == 4) return Bits<float>(at.lanes[i]);
    return Cores::Widen(at.lanes[i / 2], i % 2);
  }

  Vector<u32, (kBytes + 3) / 4> at;
};

template <int kBytes>
INLINE Words<kBytes> Read(const u8* from) {
  Words<kBytes> words = {};
  if constexpr (!kIsAligned) {
    FOR(i, kBytes) words.at.lanes[i / 4] |= u32(from[i]) << i % 4 * 8;
  } else if constexpr (kBytes == 2) {
    words.at.lanes[0] = *(const u16*)from;
  } else {
    words = *(const Words<kBytes>*)from;
  }
  return words;
}

template <int kWidth>
INLINE void Finish(const Inputs& inputs, const Outputs& outputs, const Parameters& p,
                   const float (*sums)[kWidth], const u32* rows, const u32* columns,
                   const bool* wanted) {
  epilogue::Run(inputs.at, outputs.at + kFirstOutput, p.epilogue, sums, rows, columns, wanted);
}
