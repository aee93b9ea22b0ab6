#include "csrc/cache/file_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

namespace tile {
namespace {

using namespace std::chrono_literals;

// A POSIX record lock belongs to a process, and so does not keep out that process's own threads.
class HeldPaths {
 public:
  static HeldPaths& of_process() {
    static HeldPaths* paths = [] {
      pthread_atfork(nullptr, nullptr, [] { paths = new HeldPaths; });
      return new HeldPaths;
    }();
    return *paths;
  }

  bool try_add(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    return paths_.insert(path).second;
  }
  void remove(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    paths_.erase(path);
  }

 private:
  std::mutex mutex_;
  std::set<std::string> paths_;
};

bool is_at(const File& file, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

}  // namespace

std::unique_ptr<FileLock> FileLock::acquire(const std::string& path,
                                            const KeepWaiting& keep_waiting) {
  // Polling lets the caller see Ctrl-C, and avoids the deadlocks that the kernel imagines between
  // processes with several threads.
  std::unique_ptr<FileLock> lock;
  for (auto pause = 1ms;; pause = std::min(2 * pause, 16ms)) {
    if (!lock && HeldPaths::of_process().try_add(path)) lock.reset(new FileLock(path));
    if (lock && lock->try_file()) return lock;
    if (keep_waiting && !keep_waiting()) return nullptr;
    std::this_thread::sleep_for(pause);
  }
}

FileLock::FileLock(std::string path) : path_(std::move(path)), process_(getpid()) {}

FileLock::~FileLock() {
  if (process_ != getpid()) return;
  if (file_) unlink(path_.c_str());
  file_.reset();
  HeldPaths::of_process().remove(path_);
}

bool FileLock::try_file() {
  std::unique_ptr<File> file;
  try {
    file = std::make_unique<File>(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
  } catch (const std::system_error&) {
    return true;
  }
  struct flock whole{};
  whole.l_type = F_WRLCK;
  const bool is_locked = fcntl(file->descriptor(), F_SETLK, &whole) == 0;
  if (!is_locked && (errno == EAGAIN || errno == EACCES || errno == EINTR)) return false;
  if (!is_at(*file, path_)) return false;  // The last holder removed it after it was opened here.
  file_ = std::move(file);
  return true;
}

}  // namespace tile
