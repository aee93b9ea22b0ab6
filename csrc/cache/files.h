// Whole files. Each failure is a std::system_error.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tile {

// An open file, closed with this object and on exec.
class File {
 public:
  File(const std::string& path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  size_t size() const;
  void write(std::string_view bytes) const;
  // Reports the failures of writing that a network file system holds back until now.
  void close();

 private:
  int descriptor_;
};

// Refuses what is not a regular file, or is larger than `limit`.
std::string read_file(const std::string& path, size_t limit);

// A reader finds the old file or the new one, whenever this process is killed. The bytes are not
// forced to the disk, so a reader must notice what a power cut leaves.
void write_atomically(const std::string& path, std::string_view bytes);

// Whether this is the name of a file that `write_atomically` has not finished.
bool is_unfinished_file(std::string_view name);

[[noreturn]] void throw_errno();

}  // namespace tile
