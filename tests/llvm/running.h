// Runs specialised tile IR on this computer, at each vector width.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "codegen/cpu/llvm/jit.h"
#include "codegen/cpu/lower/lower_cpu.h"
#include "tests/codegen/ir_testing.h"

namespace tile {

// Elements that end where memory does, so that reaching past them crashes.
template <class T>
class Guarded : public std::span<T> {
 public:
  template <class Fill>
  Guarded(int64_t count, Fill fill) : Guarded(count) {
    for (int64_t i = 0; i < count; ++i) (*this)[i] = static_cast<T>(fill(i));
  }
  explicit Guarded(int64_t count) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    bytes_ = round_up(count * static_cast<int64_t>(sizeof(T)), page) + page;
    start_ = static_cast<char*>(
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char* end = start_ + bytes_ - page;
    mprotect(end, page, PROT_NONE);
    std::span<T>::operator=({reinterpret_cast<T*>(end) - count, static_cast<size_t>(count)});
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(start_, bytes_); }

  Scalar address() const { return {reinterpret_cast<int64_t>(this->data())}; }
  std::vector<T> values() const { return {this->begin(), this->end()}; }

 private:
  char* start_;
  int64_t bytes_;
};

// Replaces each $name.
inline std::string with(std::string text,
                        std::initializer_list<std::pair<std::string, std::string>> names) {
  for (const auto& [name, value] : names) {
    for (size_t at; (at = text.find("$" + name)) != std::string::npos;)
      text.replace(at, name.size() + 1, value);
  }
  return text;
}

// Returns what LoadedKernel::run does.
inline int64_t run_on(const Target& target, std::string_view text,
                      const std::vector<Scalar>& arguments) {
  const Function low = lower_for_cpu(parse_valid(text), {}, target);
  const LoadedKernel kernel(compile_object(low, target));
  const Guarded<uint8_t> scratch(low.attributes.integer("scratch_bytes"),
                                 [](int64_t) { return 0xff; });
  return kernel.run(arguments.data(), scratch.data(), 0,
                    kernel.run(arguments.data(), scratch.data(), 0, 0));
}

class AtEachWidth : public testing::TestWithParam<int64_t> {
 protected:
  static Target target() {
    Target target = host_target(GetParam());
    if (GetParam() == 16) target.registers = 32;  // As NEON has.
    return target;
  }

  static int64_t run(std::string_view text, const std::vector<Scalar>& arguments) {
    return run_on(target(), text, arguments);
  }
};

#define AT_EACH_WIDTH(Suite)                                          \
  using Suite = AtEachWidth;                                          \
  INSTANTIATE_TEST_SUITE_P(Bytes, Suite, testing::Values(16, 32, 64), \
                           testing::PrintToStringParamName())

}  // namespace tile
