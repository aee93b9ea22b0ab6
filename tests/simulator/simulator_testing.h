#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "csrc/simulator/simulator.h"
#include "embedded/preludes.h"
#include "tests/environment.h"

namespace tile {

// A handwritten kernel and its arguments. Its source sees each under the name given here.
class TestKernel {
 public:
  explicit TestKernel(int threads, int shared_bytes = 0, int blocks = 1) {
    kernel.name = "test";
    kernel.arch = "sm_90a";
    kernel.threads = threads;
    kernel.shared_bytes = shared_bytes;
    kernel.blocks = constant(blocks);
  }

  // Returns the number of the param.
  template <class T>
  int tensor(const std::string& declaration, std::vector<T>& data) {
    const auto start = reinterpret_cast<uintptr_t>(data.data());
    memory_.push_back({start, data.size() * sizeof(T)});
    return add(declaration, Type::pointer(DType::U8), Scalar::of_int(static_cast<int64_t>(start)));
  }

  int add(const std::string& declaration, Type type, Scalar value) {
    declarations_.push_back(declaration);
    kernel.params.push_back(std::move(type));
    arguments.push_back(value);
    return static_cast<int>(arguments.size()) - 1;
  }

  // The maps are named map0, map1 and so on.
  void map(int pointer, DType dtype, const Ints& sizes, const Ints& strides, Ints box,
           int swizzle) {
    TensorMapSpec spec{pointer, dtype, {}, {}, std::move(box), swizzle};
    for (const int64_t size : sizes) spec.sizes.push_back(constant(size));
    for (const int64_t stride : strides) spec.strides.push_back(constant(stride));
    kernel.tensor_maps.push_back(spec);
  }

  // The body also sees `t`, its thread, and `shared`.
  std::unique_ptr<Executable> compile(const std::string& body) {
    std::vector<std::string> declarations = declarations_;
    for (size_t i = 0; i < kernel.tensor_maps.size(); ++i) {
      declarations.push_back(cat("BY_VALUE TensorMap map", i));
    }
    kernel.source =
        cat(embedded::types_cuh, "#include \"tile_simulator.h\"\n", embedded::helpers_cuh,
            "KERNEL(", kernel.threads, ", 1) test(", join(declarations, ", "),
            ") {\nconst int t = thread_index();\nu8* shared = shared_memory();\n", body, "\n}\n");
    return compile_for_simulator(kernel);
  }

  void run(const std::string& body) { compile(body)->launch_within(arguments, memory_); }

  // The message of the fault that the body meets.
  std::string fault(const std::string& body) {
    try {
      run(body);
    } catch (const SimulatorFault& error) {
      return error.what();
    } catch (const UserError& error) {
      return error.what();
    }
    return "no fault";
  }

  GpuKernel kernel;
  std::vector<Scalar> arguments;

 private:
  ScalarProgram::Slot constant(int64_t value) {
    return kernel.host.constant(Scalar::of_int(value), DType::I64);
  }

  std::vector<std::string> declarations_;
  std::vector<MemoryRange> memory_;
};

// One body that meets several faults, each picked at run time by `mistake`, compiles once.
class MistakenKernel : public TestKernel {
 public:
  MistakenKernel(int threads, int shared_bytes) : TestKernel(threads, shared_bytes) {
    add("int mistake", Type::scalar(DType::I32), Scalar{});
  }

  MistakenKernel& with(int mistake) {
    arguments[0] = Scalar::of_int(mistake);
    return *this;
  }
};

// Exact for the small integers that the tests use.
inline uint16_t to_bf16(float value) { return std::bit_cast<uint32_t>(value) >> 16; }

// Small integers with no short period.
inline float sample(int row, int column, int salt) {
  return static_cast<float>((row * 31 + column * 17 + row * column % 11 + salt) % 7 - 3);
}

// Of m x k samples with salt 0, and the transpose of n x k with salt 1.
inline std::vector<float> product(int m, int n, int k) {
  std::vector<float> c(static_cast<size_t>(m) * n);
  for (int i = 0; i < m * n; ++i) {
    for (int j = 0; j < k; ++j) c[i] += sample(i / n, j, 0) * sample(i % n, j, 1);
  }
  return c;
}

}  // namespace tile
