#pragma once

#include <malloc.h>

#include <cstdint>

namespace doppio::test {

// What malloc has handed out, tensors included. It is 0 under a sanitizer that replaces malloc.
inline int64_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

}  // namespace doppio::test
