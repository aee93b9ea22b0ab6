#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "codegen/ir/text.h"
#include "codegen/ir/verify.h"

namespace tile {

using ::testing::HasSubstr;
using ::testing::Not;

inline Function parse_valid(std::string_view text) {
  Function function = parse(text);
  verify(function);
  return function;
}

// Runs a pass on IR text, and checks that the result is valid and survives printing and parsing.
template <class Pass>
Function after(Pass pass, std::string_view text) {
  Function function = parse_valid(text);
  pass(function);
  verify(function);
  EXPECT_EQ(print(parse_valid(print(function))), print(function));
  return function;
}

inline size_t count_of(const Function& function, OpKind kind) {
  return find_all(*function.body, kind).size();
}

}  // namespace tile
