#include "csrc/simulator/host_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "codegen/support/error.h"
#include "csrc/cache/build_id.h"
#include "csrc/cache/files.h"
#include "csrc/cache/find_or_make.h"
#include "csrc/environment.h"
#include "csrc/simulator/fiber.h"
#include "embedded/shim.h"

namespace tile::sim {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

std::string error_text(int number) { return std::generic_category().message(number); }

Command compiler_command() {
  Command command;
  std::istringstream words(environment_variable("CXX"));
  for (std::string word; words >> word;) command.push_back(word);
  if (command.empty()) command.emplace_back("c++");
  // The shim defines the sanitizers' hooks, and -nostdlib keeps their libraries out.
  command.insert(command.end(),
                 {"-std=c++17", "-O1", "-DTILE_SIMULATOR", "-fno-strict-aliasing", "-fwrapv",
                  "-ffp-contract=off", "-fno-math-errno", "-fno-exceptions", "-fno-stack-protector",
                  "-fsanitize=thread,integer-divide-by-zero", "-fvisibility=hidden", "-fPIC",
                  cat("-Werror=frame-larger-than=", kMaxFrameBytes), "-pipe", "-shared",
                  "-nostdlib", "-Wl,-Bsymbolic"});
  return command;
}

// Changes when a program of the command, as PATH finds it, is replaced.
std::string compiler_id(const Command& command) {
  std::string id;
  for (const std::string& word : command) {
    if (word.starts_with('-')) continue;
    std::string found = word.find('/') == std::string::npos ? "" : file_id(word);
    std::istringstream folders(environment_variable("PATH"));
    for (std::string folder; found.empty() && std::getline(folders, folder, ':');) {
      found = file_id(cat(folder, "/", word));
    }
    id += found;
  }
  return id;
}

[[noreturn]] void cannot_write(const fs::path& path, int number) {
  throw Unsupported(cat("the simulator cannot write to ", path.string(), ": ", error_text(number),
                        ". Set TMPDIR to a folder that it can write to"));
}

// A folder that no other process uses, and that goes with this object.
class Scratch {
 public:
  Scratch() {
    const std::string given = environment_variable("TMPDIR");
    const fs::path parent = given.empty() ? "/tmp" : given;
    std::string name = parent / "torch-tile-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) cannot_write(parent, errno);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    if (!is_kept_) fs::remove_all(path_, ignored);
  }

  void keep() { is_kept_ = true; }
  fs::path file(const char* name) const { return path_ / name; }
  std::string read(const char* name) const { return read_file(file(name), SIZE_MAX); }
  fs::path write(const char* name, std::string_view text) const {
    if (!(std::ofstream(file(name)) << text << std::flush)) cannot_write(file(name), errno);
    return file(name);
  }

 private:
  fs::path path_;
  bool is_kept_ = false;
};

// Whether the command succeeds. All that it prints goes to `log`.
bool run(Command command, const fs::path& log) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Unsupported(cat("the simulator needs a C++ compiler, and cannot run '", command[0],
                          "': ", error_text(error), ". Install g++ or clang++, or set CXX"));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

std::string compile(Command command, const std::string& source) {
  Scratch scratch;
  scratch.write("tile_machine.h", embedded::tile_machine_h);
  scratch.write("tile_simulator.h", embedded::tile_simulator_h);
  command.insert(command.end(), {scratch.write("kernel.cpp", source), "-o",
                                 scratch.file("kernel.so"), "-lm", "-lc", "-lgcc"});
  if (run(command, scratch.file("log"))) return scratch.read("kernel.so");
  scratch.keep();
  throw InternalError(cat("the simulator cannot compile ", scratch.file("kernel.cpp").string(),
                          " with ", command[0], ":\n", scratch.read("log").substr(0, 4000)));
}

}  // namespace

HostLibrary::HostLibrary(const std::string& source) : handle_(nullptr, dlclose) {
  const Command command = compiler_command();
  const std::string key = cat(join(command, " "), compiler_id(command), embedded::tile_machine_h,
                              embedded::tile_simulator_h, source);
  const std::string library =
      find_or_make("simulator", key, "sim", [&] { return compile(command, source); });
  // dlopen gives a library that is already loaded if its path was the same, and the name of a
  // removed folder does come again.
  static std::atomic<int64_t> loaded = 0;
  const std::string name = cat("kernel_", ++loaded, ".so");
  const Scratch scratch;
  handle_.reset(dlopen(scratch.write(name.c_str(), library).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (handle_) return;
  throw Unsupported(cat("the simulator cannot load a kernel: ", dlerror(),
                        ". TMPDIR must be a folder from which programs may run"));
}

void* HostLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  TILE_CHECK(address, "a simulated kernel lacks ", name);
  return address;
}

}  // namespace tile::sim
