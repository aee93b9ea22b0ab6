#include "csrc/cache/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "codegen/support/text.h"

namespace tile {
namespace {

constexpr std::string_view kUnfinished = ".torch-tile-unfinished-";

[[noreturn]] void fail(int number) { throw std::system_error(number, std::generic_category()); }

}  // namespace

void throw_errno() { fail(errno); }

// O_NONBLOCK: a named pipe in the place of a file must not hang the process.
File::File(const std::string& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) throw_errno();
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

size_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_errno();
  if (!S_ISREG(status.st_mode)) fail(S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
  return static_cast<size_t>(status.st_size);
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_errno();
    if (count > 0) bytes.remove_prefix(count);
  }
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) throw_errno();
}

std::string read_file(const std::string& path, size_t limit) {
  const File file(path, O_RDONLY);
  const size_t size = file.size();
  if (size > limit) fail(EFBIG);
  std::string bytes(size, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.descriptor(), &bytes[done], bytes.size() - done);
    if (count < 0 && errno != EINTR) throw_errno();
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
  }
  return bytes;
}

void write_atomically(const std::string& path, std::string_view bytes) {
  std::random_device random;  // Process numbers repeat among machines that share a folder.
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const std::string unfinished = cat(folder, kUnfinished, random(), "-", random());
  File file(unfinished, O_WRONLY | O_CREAT | O_EXCL);
  try {
    file.write(bytes);
    file.close();
    if (std::rename(unfinished.c_str(), path.c_str()) != 0) throw_errno();
  } catch (const std::system_error&) {
    unlink(unfinished.c_str());
    throw;
  }
}

bool is_unfinished_file(std::string_view name) { return name.starts_with(kUnfinished); }

}  // namespace tile
