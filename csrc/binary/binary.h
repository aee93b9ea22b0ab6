// A compiled kernel as plain data, which the cache, bundles and other processes can hold.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "codegen/gpu/kernel.h"
#include "csrc/cpu/cpu.h"
#include "csrc/executable.h"
#include "csrc/gpu/compiler.h"

namespace tile {

// For CUDA or HIP, as the kernel's architecture says.
struct DeviceKernel {
  GpuKernel kernel;
  DeviceCode code;
};

// A GpuKernel alone is for the simulator.
using Binary = std::variant<CpuKernel, DeviceKernel, GpuKernel>;

size_t param_count(const Binary& binary);

// Only a GPU has a use for the device's ordinal.
std::unique_ptr<Executable> load_binary(const Binary& binary, int ordinal);

std::string binary_to_bytes(const Binary& binary);
Binary binary_from_bytes(std::string_view bytes);

// These throw Unreadable unless every index and size is in bounds.
void check_bounds(const Binary& binary);
void check_bounds(const ScalarProgram& program, size_t inputs);
void check_index(int64_t index, size_t count, std::string_view of);

}  // namespace tile
