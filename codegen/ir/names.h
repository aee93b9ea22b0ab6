#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "codegen/ir/ir.h"

namespace tile {

inline bool is_word_letter(unsigned char c) { return c < 128 && (std::isalnum(c) || c == '_'); }

// Gives each value a unique identifier that keeps the user's name where it has one.
class Names {
 public:
  // `prefix` starts the names of values that have none.
  explicit Names(std::string prefix = "") : prefix_(std::move(prefix)) {}

  void reserve(const std::string& name) { taken_.insert(name); }

  // What every language allows of a name. It may be empty.
  static std::string identifier(std::string text) {
    std::erase_if(text, std::not_fn(is_word_letter));
    return text.erase(0, text.find_first_not_of("0123456789"));
  }

  std::string fresh(std::string wanted) {
    wanted = identifier(std::move(wanted));
    std::string name = wanted;
    while (name.empty() || !taken_.insert(name).second) {
      name = wanted.empty() ? cat(prefix_, counts_[wanted]++) : cat(wanted, "_", ++counts_[wanted]);
    }
    return name;
  }

  const std::string& of(const Value* value) {
    auto [entry, is_new] = names_.try_emplace(value);
    if (is_new) entry->second = fresh(value->name);
    return entry->second;
  }

  // Frees the name of a value that has gone out of scope.
  void release(const Value* value) {
    if (value->name.empty()) return;
    taken_.erase(of(value));
    counts_.erase(value->name);
  }

 private:
  std::string prefix_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_map<std::string, int> counts_;
  std::unordered_set<std::string> taken_;
};

}  // namespace tile
