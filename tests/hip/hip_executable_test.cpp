// Loads and launches through the stand-in library, which is found as PyTorch's own would be.
#include <elf.h>
#include <gmock/gmock.h>
#include <hip/hip_runtime_api.h>

#include <cstring>

#include "codegen/support/error.h"
#include "csrc/binary/binary.h"
#include "csrc/binary/devices.h"
#include "csrc/hip/runtime.h"
#include "tests/hip/stand_in/stand_in.h"

namespace tile {
namespace {

using stand_in::machine;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

static_assert(sizeof(HipProperties) == sizeof(hipDeviceProp_t));
static_assert(alignof(HipProperties) == alignof(hipDeviceProp_t));

// As much of a gfx942 code object as the stand-in reads.
std::string code_object(std::string_view symbols) {
  Elf64_Ehdr header{};
  header.e_machine = EM_AMDGPU;
  header.e_flags = 0x4c;
  header.e_shoff = sizeof header + symbols.size();
  return cat(std::string_view(reinterpret_cast<const char*>(&header), sizeof header), symbols);
}

template <class T>
T argument(size_t i) {
  T value{};
  std::memcpy(&value, machine().arguments.at(i).data(), sizeof value);
  return value;
}

// Takes a pointer, a count of rows, which is also its count of blocks, and an f32.
class HipLaunch : public testing::Test {
 protected:
  HipLaunch() {
    machine() = {.argument_bytes = {8, 4, 4}};
    kernel.name = "scale";
    kernel.arch = "gfx942";
    kernel.params = {Type::pointer(DType::BF16), Type::scalar(DType::I32),
                     Type::scalar(DType::F32)};
    kernel.blocks = kernel.host.input(1, DType::I32);
    kernel.threads = 256;
    kernel.shared_bytes = 30000;
  }

  // The binary is overwritten before the launch.
  void run(int64_t rows, int device = 1) {
    Binary binary = DeviceKernel{kernel, {.image = code_object("scale.kd")}};
    const auto executable = load_binary(binary, device);
    std::ranges::fill(std::get<DeviceKernel>(binary).code.image, 0);
    executable->launch(std::array{Scalar{0x7000}, Scalar{rows}, Scalar::of_float(0.5)});
  }

  GpuKernel kernel;
};

TEST_F(HipLaunch, UnloadsTheModulesThatNothingNeeds) {
  for (int i = 0; i < 1000; ++i) run(1);
  EXPECT_GE(machine().unloaded_modules, 1000 - 256);
  EXPECT_EQ(machine().last_error, 0);
}

TEST_F(HipLaunch, PassesEachArgumentInItsOwnType) {
  run(1000);
  EXPECT_THAT(machine().shape, ElementsAre(1000, 256, 30000));
  EXPECT_EQ(argument<uint64_t>(0), 0x7000U);
  EXPECT_EQ(argument<int32_t>(1), 1000);
  EXPECT_EQ(argument<float>(2), 0.5F);
}

TEST_F(HipLaunch, UsesTheStreamOfItsDeviceAndRestoresTheCurrentOne) {
  for (const int before : {0, 1}) {
    machine().device = before;
    run(1);
    EXPECT_EQ(machine().stream, stand_in::stream_of(1));
    EXPECT_EQ(machine().device, before);
  }
}

TEST_F(HipLaunch, LaunchesNothingWithoutBlocks) {
  run(0);
  EXPECT_EQ(machine().launches, 0);
}

TEST_F(HipLaunch, PersistentKernelTakesWhatTheDeviceHolds) {
  kernel.persistent = true;
  run(1000);
  EXPECT_EQ(machine().shape[0], 2 * 304U);
  run(7);
  EXPECT_EQ(machine().shape[0], 7U);
}

TEST_F(HipLaunch, RefusesAGridOfTooManyThreads) {
  run((1 << 24) - 1);
  EXPECT_THAT([&] { run(1 << 24); }, ThrowsMessage<UserError>(HasSubstr("block size")));
}

TEST_F(HipLaunch, ReportsAnErrorAndLeavesNoneForPyTorch) {
  machine().launch_status = hipErrorIllegalAddress;
  EXPECT_THAT([&] { run(1); },
              ThrowsMessage<std::runtime_error>(HasSubstr("launch scale: illegal address (700)")));
  EXPECT_EQ(machine().last_error, 0);
  EXPECT_EQ(machine().device, 0);
}

TEST_F(HipLaunch, ReportsCodeThatDoesNotLoad) {
  EXPECT_THAT([&] { run(1, 0); }, ThrowsMessage<std::runtime_error>(HasSubstr("load scale")));
  kernel.name = "other";
  EXPECT_THAT([&] { run(1); }, ThrowsMessage<std::runtime_error>(HasSubstr("find other")));
}

TEST(HipDevices, AreDescribedAsTargets) {
  EXPECT_EQ(device_count(), 2);
  EXPECT_EQ(device_target(0).name, "gfx90a");
  EXPECT_EQ(device_target(1).name, "gfx942");
  EXPECT_EQ(device_target(1, "gfx942").num_sms, 304);
  EXPECT_THAT([] { device_target(1, "gfx90a"); },
              ThrowsMessage<Unsupported>(HasSubstr("is gfx942, and does not run code for gfx90a")));
}

TEST(Devices, RunTheCodeOfTheirGeneration) {
  EXPECT_TRUE(runs_code_for("sm_90a", "sm_90"));
  EXPECT_TRUE(runs_code_for("sm_89", "sm_86"));
  EXPECT_FALSE(runs_code_for("sm_86", "sm_89"));
  EXPECT_FALSE(runs_code_for("sm_86", "sm_80"));  // It has less shared memory.
  EXPECT_FALSE(runs_code_for("sm_90a", "sm_89"));
  EXPECT_FALSE(runs_code_for("sm_100", "sm_90a"));
}

}  // namespace
}  // namespace tile
