#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "codegen/ir/rewrite.h"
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
Function after(const Pass& pass, std::string_view text) {
  Function function = parse_valid(text);
  pass(function);
  verify(function);
  EXPECT_EQ(print(parse_valid(print(function))), print(function));
  return function;
}

// But for dead code, which many passes remove when they are done.
template <class Pass>
void expect_left_alone(const Pass& pass, std::string_view text) {
  const auto live_text = [](const Function& function) {
    remove_dead_code(*function.body);
    return print(function);
  };
  EXPECT_EQ(live_text(after(pass, text)), live_text(parse(text)));
}

// A pass with its further arguments bound.
template <class Pass, class... Arguments>
auto with(Pass pass, const Arguments&... arguments) {
  return [=](Function& function) { pass(function, arguments...); };
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

inline std::vector<Op*> ops(const Function& function, OpKind kind) {
  return find_all(*function.body, kind);
}

inline size_t count_of(const Function& function, OpKind kind) {
  return find_all(*function.body, kind).size();
}

}  // namespace tile
