#pragma once

#include <functional>
#include <memory>
#include <string>

#include "csrc/cache/files.h"

namespace tile {

// Excludes other threads and processes. It dies with its process, and a forked child does not hold
// it. Where the file cannot be made or locked, it excludes only this process's threads.
class FileLock {
 public:
  // Asked every few milliseconds while another holds the lock. It may throw.
  using KeepWaiting = std::function<bool()>;

  // Null if `keep_waiting` gave up. With none, it waits for ever.
  static std::unique_ptr<FileLock> acquire(const std::string& path,
                                           const KeepWaiting& keep_waiting = {});

  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  explicit FileLock(std::string path);
  bool try_file();

  std::string path_;
  int process_;
  std::unique_ptr<File> file_;
};

}  // namespace tile
