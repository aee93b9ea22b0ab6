// What C++20's ranges leave to be spelled out.
#pragma once

#include <algorithm>
#include <functional>
#include <type_traits>
#include <vector>

namespace tile {

template <class Range, class Item, class Projection = std::identity>
bool contains(const Range& items, const Item& item, Projection projection = {}) {
  return std::ranges::find(items, item, projection) != std::ranges::end(items);
}

// What `transform` gives for each item, in their order.
template <class Range, class Transform>
auto mapped(const Range& items, Transform transform) {
  std::vector<std::decay_t<decltype(std::invoke(transform, *std::ranges::begin(items)))>> results;
  for (const auto& item : items) results.push_back(std::invoke(transform, item));
  return results;
}

// The items that pass the test.
template <class Item, class Test>
std::vector<Item> filtered(std::vector<Item> items, Test test) {
  std::erase_if(items, std::not_fn(test));
  return items;
}

}  // namespace tile
