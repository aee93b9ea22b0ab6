// The cache folder: named files that any number of threads and processes share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/cache/file_lock.h"

namespace tile {

// A full cache gives up binaries before any tuning result, since those take longer to make.
enum class Section : uint8_t { Binaries, Tuning };

// "<label>-<digest of key>.<extension>". The label is for people and for `list`. It may be any
// text: all but ASCII letters, digits, `_` and `-` become `_`, and it is cut at 128 characters.
std::string entry_name(std::string_view label, std::string_view key, std::string_view extension);

// It holds bytes as they are given: whoever reads them must notice damage. It takes only names from
// `entry_name`, and never touches another file. No fault of the folder is an error.
class Store {
 public:
  struct Entry {
    std::string name;
    int64_t bytes = 0;
    double last_used = 0;  // Seconds since 1970.
  };

  // With a capacity of 0, nothing is read or written.
  Store(std::string folder, int64_t capacity);
  // From TILE_CACHE_DIR and TILE_CACHE_SIZE as they are now. It is cheap.
  static Store from_environment();

  const std::string& folder() const { return folder_; }
  int64_t capacity() const { return capacity_; }
  std::string path(Section section, std::string_view name) const;

  std::optional<std::string> read(Section section, std::string_view name) const;
  // Atomic. Whether it was stored; a process warns once for each folder that it cannot write to.
  bool write(Section section, std::string_view name, std::string_view bytes) const;
  // For making an entry once: read, lock, read again, make, write. See FileLock::acquire.
  std::unique_ptr<FileLock> lock(Section section, std::string_view name,
                                 const FileLock::KeepWaiting& keep_waiting = {}) const;

  // Sorted by name.
  std::vector<Entry> list(Section section, std::string_view prefix = "") const;
  // Whether no entry is left.
  bool clear(Section section) const;

 private:
  std::string folder_of(Section section) const;
  void make_room(int64_t bytes) const;
  int64_t trim_to(int64_t blocks) const;
  void remove_leftovers(Section section) const;

  std::string folder_;
  int64_t capacity_;
};

// By default the warning goes to stderr. Any thread may call the handler, and it may throw.
void set_cache_warning_handler(void (*handler)(const std::string& message));

}  // namespace tile
