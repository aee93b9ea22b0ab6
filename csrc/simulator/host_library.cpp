#include "csrc/simulator/host_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "codegen/support/error.h"
#include "csrc/simulator/fiber.h"

namespace tile::sim {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

constexpr std::string_view kMachineHeader =
#include "embedded/tile_machine.h.inc"
    ;
constexpr std::string_view kShimHeader =
#include "embedded/tile_simulator.h.inc"
    ;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string error_text(int number) { return std::generic_category().message(number); }

fs::path cache_folder() {
  fs::path root = variable("TILE_CACHE_DIR");
  if (root.empty()) {
    fs::path user = variable("XDG_CACHE_HOME");
    const fs::path home = variable("HOME");
    if (user.empty()) user = home.empty() ? fs::current_path() / ".cache" : home / ".cache";
    root = user / "torch-tile";
  }
  return fs::absolute(root) / "simulator-v1";
}

Command compiler_command() {
  Command command;
  std::istringstream words(variable("CXX"));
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

// FNV-1a, of 128 bits.
std::string hash_of(std::string_view text) {
  __extension__ using Wide = unsigned __int128;
  Wide hash = Wide{0x6C62272E07BB0142} << 64 | 0x62B821756295C58D;
  for (const unsigned char letter : text) hash = (hash ^ letter) * (Wide{1} << 88 | 0x13B);
  std::string digits;
  for (int i = 0; i < 32; ++i, hash >>= 4) digits += "0123456789abcdef"[hash & 15];
  return digits;
}

[[noreturn]] void cannot_write(const fs::path& path, int number) {
  throw Unsupported(cat("the simulator cannot write to ", path.string(), ": ", error_text(number),
                        ". Set TILE_CACHE_DIR to a folder that it can write to"));
}

// A folder that no other process uses, and that goes with this object.
class Scratch {
 public:
  explicit Scratch(const fs::path& parent) {
    std::error_code error;
    fs::create_directories(parent, error);
    std::string name = parent / "scratch-XXXXXX";
    if (error) cannot_write(parent, error.value());
    if (mkdtemp(name.data()) == nullptr) cannot_write(parent, errno);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path file(const char* name) const { return path_ / name; }
  fs::path write(const char* name, std::string_view text) const {
    if (!(std::ofstream(file(name)) << text << std::flush)) cannot_write(file(name), errno);
    return file(name);
  }

 private:
  fs::path path_;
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

void compile(Command command, const std::string& source, const fs::path& library) {
  const Scratch scratch(library.parent_path());
  scratch.write("tile_machine.h", kMachineHeader);
  scratch.write("tile_simulator.h", kShimHeader);
  command.insert(command.end(), {scratch.write("kernel.cpp", source), "-o",
                                 scratch.file("kernel.so"), "-lm", "-lc", "-lgcc"});
  if (!run(command, scratch.file("log"))) {
    const fs::path kept = fs::path(library).replace_extension(".cpp");
    fs::rename(scratch.file("kernel.cpp"), kept);
    std::ostringstream log;
    log << std::ifstream(scratch.file("log")).rdbuf();
    throw InternalError(cat("the simulator cannot compile ", kept.string(), " with ", command[0],
                            ":\n", log.str().substr(0, 4000)));
  }
  fs::rename(scratch.file("kernel.so"), library);
}

}  // namespace

HostLibrary::HostLibrary(const std::string& source) : handle_(nullptr, dlclose) {
  const Command command = compiler_command();
  const std::string key = hash_of(cat(join(command, " "), kMachineHeader, kShimHeader, source));
  const fs::path library = cache_folder() / (key + ".so");
  handle_.reset(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL));
  if (handle_) return;
  compile(command, source, library);
  handle_.reset(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL));
  TILE_CHECK(handle_, "the simulator cannot load a kernel: ", dlerror());
}

void* HostLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  TILE_CHECK(address, "a simulated kernel lacks ", name);
  return address;
}

}  // namespace tile::sim
