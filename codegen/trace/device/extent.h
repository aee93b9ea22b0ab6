// The size of an axis before the config is known.
#pragma once

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>

#include "codegen/support/error.h"
#include "codegen/support/numbers.h"

namespace tile::trace {

// `times / over`, in lowest terms, times the size of each axis in `of`, which is sorted.
struct Extent {
  Ints of;
  int64_t times = 1;
  int64_t over = 1;

  static Extent ratio(Ints of, int64_t times, int64_t over) {
    // This also keeps the product of two extents from overflowing.
    constexpr int64_t kLimit = int64_t{1} << 30;
    if (times > kLimit || times < -kLimit || over > kLimit) {
      throw UserError("InvalidAPIUsage", "A value cannot have more than 2^30 lanes.");
    }
    const int64_t common = std::gcd(times, over);
    return {std::move(of), times / common, over / common};
  }
  bool is_constant() const { return of.empty() && over == 1; }
  bool operator==(const Extent&) const = default;
};

inline Extent operator*(const Extent& a, const Extent& b) {
  Ints of;
  std::ranges::merge(a.of, b.of, std::back_inserter(of));
  return Extent::ratio(std::move(of), a.times * b.times, a.over * b.over);
}

// Empty if no config makes it a whole number.
inline std::optional<Extent> quotient(const Extent& a, const Extent& b) {
  if (b.times <= 0 || !std::ranges::includes(a.of, b.of)) return std::nullopt;
  Ints of;
  std::ranges::set_difference(a.of, b.of, std::back_inserter(of));
  Extent result = Extent::ratio(std::move(of), a.times * b.over, a.over * b.times);
  if (result.of.empty() && result.over != 1) return std::nullopt;
  return result;
}

}  // namespace tile::trace
