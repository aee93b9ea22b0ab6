#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace tile {

using Ints = std::vector<int64_t>;

// 0, 1... up to count - 1, and the same backwards.
inline Ints ascending(int64_t count) {
  Ints numbers;
  for (int64_t i = 0; i < count; ++i) numbers.push_back(i);
  return numbers;
}
inline Ints descending(int64_t count) {
  const Ints numbers = ascending(count);
  return {numbers.rbegin(), numbers.rend()};
}

// 0, 1, 2...
inline Ints numbers_below(int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

constexpr int64_t floor_div(int64_t a, int64_t b) {
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The largest power of two that divides `n`, which must not be 0.
constexpr int64_t power_of_two_in(int64_t n) { return n & -n; }

constexpr int64_t next_power_of_two(int64_t n) {
  int64_t power = 1;
  while (power < n) power *= 2;
  return power;
}

}  // namespace tile
