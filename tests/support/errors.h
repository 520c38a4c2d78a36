#pragma once

#include <gmock/gmock.h>

#include "doppio/core/error.h"

// The statement must throw an Error whose message holds each of the given texts.
#define EXPECT_ERROR(statement, ...) \
  EXPECT_THAT([&] { statement; }, ::doppio::test::FailsWith(__VA_ARGS__))

namespace doppio::test {

template <class... Texts>
auto FailsWith(const Texts&... texts) {
  return testing::ThrowsMessage<Error>(testing::AllOfArray({testing::HasSubstr(texts)...}));
}

}  // namespace doppio::test
