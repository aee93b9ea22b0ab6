// Launches against a stand-in driver, which records what the real one would be given.
#include "csrc/cuda/cuda_executable.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "codegen/support/error.h"
#include "csrc/cuda/failed_assertion.h"
#include "csrc/out_of_memory.h"

namespace tile {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

void* handle(uintptr_t number) { return std::bit_cast<void*>(number); }
void* context_of(int device) { return handle(0x100 + device); }
void* green_context_of(int device) { return handle(0x110 + device); }
void* any_context_kernel() { return handle(1); }
void* stream_of(int device) { return handle(0x200 + device); }

struct Encoded {
  int dtype;
  void* address;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> strides;
  std::vector<uint32_t> box;
  int swizzle;
};

struct Machine {
  int version = 13000;
  int registers = 168;
  int launch_status = 0;
  int capture_status = 0;
  bool asserts = false;
  std::vector<size_t> argument_bytes;

  std::vector<void*> contexts;
  void* loaded_in = nullptr;
  int shared_limit = 0;
  int capture_mode = 0;
  FailedAssertion* copied_record = nullptr;
  FailedAssertion* record = nullptr;  // Once the copy has been waited for.
  std::vector<Encoded> encoded;
  int launches = 0;
  int unfinished_launches = 0;
  std::set<void*> modules;
  std::array<unsigned, 3> shape{};  // Blocks, threads and shared bytes.
  bool starts_early = false;
  void* launched_in = nullptr;
  void* stream = nullptr;
  std::vector<std::string> arguments;

  void* current() const { return contexts.empty() ? nullptr : contexts.back(); }
  template <class T>
  T argument(size_t i) const {
    T value{};
    std::memcpy(&value, arguments.at(i).data(), sizeof value);
    return value;
  }
} machine;

template <class T>
int give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return 0;
}

int encode(TensorMap* map, int dtype, uint32_t rank, void* address, const uint64_t* sizes,
           const uint64_t* strides, const uint32_t* box, const uint32_t* /*steps*/,
           int /*interleave*/, int swizzle, int /*promotion*/, int /*fill*/) {
  EXPECT_EQ(std::bit_cast<uintptr_t>(map) % 64, 0U);
  EXPECT_NE(machine.current(), nullptr);
  machine.encoded.push_back({dtype,
                             address,
                             {sizes, sizes + rank},
                             {strides, strides + rank - 1},
                             {box, box + rank},
                             swizzle});
  map->words.fill(~uint64_t{0});
  return 0;
}

int launch(const LaunchShape* shape, void* function, void** arguments, void** /*extra*/) {
  // A function is named after the one context in which it is valid.
  EXPECT_THAT(function, testing::AnyOf(any_context_kernel(), machine.current()));
  ++machine.launches;
  ++machine.unfinished_launches;
  machine.shape = {shape->grid[0], shape->block[0], shape->shared_bytes};
  machine.starts_early = shape->attribute_count == 1 && shape->attributes->value[0] == 1 &&
                         shape->attributes->id == LaunchAttribute::kProgrammaticSerialization;
  machine.launched_in = machine.current();
  machine.stream = shape->stream;
  machine.arguments.clear();
  for (const size_t bytes : machine.argument_bytes) {
    machine.arguments.emplace_back(static_cast<const char*>(*arguments++), bytes);
  }
  return machine.launch_status;
}

int load(void** module, const void* /*image*/, int*, void**, unsigned, int*, void**, unsigned) {
  static uintptr_t count = 0;
  machine.loaded_in = machine.current();
  return give(module, *machine.modules.insert(handle(++count)).first);
}

int unload(void* module) {
  EXPECT_EQ(machine.unfinished_launches + machine.capture_status, 0);
  machine.modules.erase(module);
  return 0;
}

// A capture forbids some calls, unless the thread's mode is relaxed.
int status_of_unsafe_call() {
  return machine.capture_status != 0 && machine.capture_mode != 2 ? 900 : 0;
}

const Driver kDriver = {
    .cuInit = nullptr,
    .cuDriverGetVersion = [](int* version) { return give(version, machine.version); },
    .cuGetErrorString = [](int, const char** text) { return give(text, "illegal address"); },
    .cuDeviceGet = [](int* device, int ordinal) { return give(device, ordinal); },
    .cuDeviceGetAttribute =
        [](int* value, int attribute, int device) {
          if (attribute == Driver::kMultiprocessorCount) return give(value, 132);
          return give(value, attribute == Driver::kCapabilityMajor ? 9 - device : 6 * device);
        },
    .cuDevicePrimaryCtxRetain = [](void** context,
                                   int device) { return give(context, context_of(device)); },
    .cuCtxGetCurrent = [](void** context) { return give(context, machine.current()); },
    .cuCtxGetDevice =
        [](int* device) {
          EXPECT_NE(machine.current(), nullptr);
          return give(device, static_cast<int>(std::bit_cast<uintptr_t>(machine.current()) % 16));
        },
    .cuCtxPushCurrent_v2 =
        [](void* context) { return give(&machine.contexts.emplace_back(), context); },
    .cuCtxPopCurrent_v2 =
        [](void**) {
          machine.contexts.pop_back();
          return 0;
        },
    .cuCtxSynchronize = [] { return give(&machine.unfinished_launches, 0); },
    .cuStreamIsCapturing = [](void*, int* status) { return give(status, machine.capture_status); },
    .cuThreadExchangeStreamCaptureMode =
        [](int* mode) { return give(mode, std::exchange(machine.capture_mode, *mode)); },
    .cuStreamCreate = [](void** stream, unsigned) { return give(stream, handle(0x300)); },
    .cuStreamSynchronize = [](void*) { return give(&machine.record, machine.copied_record); },
    .cuStreamDestroy_v2 = [](void*) { return 0; },
    .cuMemHostRegister_v2 = [](void*, size_t, unsigned) { return status_of_unsafe_call(); },
    .cuMemHostGetDevicePointer_v2 =
        [](uint64_t* address, void* memory, unsigned) {
          return give(address, std::bit_cast<uint64_t>(memory));
        },
    .cuMemcpyHtoDAsync_v2 =
        [](uint64_t, const void* from, size_t bytes, void*) {
          std::memcpy(static_cast<void*>(&machine.copied_record), from, bytes);
          return status_of_unsafe_call();
        },
    .cuLibraryUnload = unload,
    .cuLibraryLoadData = load,
    .cuLibraryGetKernel = [](void** kernel, void*,
                             const char*) { return give(kernel, any_context_kernel()); },
    .cuLibraryGetGlobal = [](uint64_t* address, size_t*, void*,
                             const char*) { return machine.asserts ? give(address, 0x400) : 500; },
    .cuKernelSetAttribute = [](int, int value, void*,
                               int) { return give(&machine.shared_limit, value); },
    .cuKernelGetFunction = [](void** function, void*) { return give(function, machine.current()); },
    .cuFuncGetAttribute = [](int* value, int, void*) { return give(value, machine.registers); },
    .cuOccupancyMaxActiveBlocksPerMultiprocessor = [](int* blocks, void*, int,
                                                      size_t) { return give(blocks, 2); },
    .cuOccupancyMaxActiveClusters =
        [](int* clusters, void*, const LaunchShape* shape) {
          return give(clusters, 120 / static_cast<int>(shape->grid[0]));
        },
    .cuTensorMapEncodeTiled = encode,
    .cuLaunchKernelEx = launch,
    .aoti_torch_get_current_cuda_stream =
        [](int32_t device, void** stream) { return give(stream, stream_of(device)); }};

// Takes a pointer, a count of rows, which is also its count of blocks, and an f32.
class CudaLaunch : public testing::Test {
 protected:
  CudaLaunch() {
    machine = {};
    machine.argument_bytes = {8, 4, 4};
    kernel.name = "scale";
    kernel.params = {Type::pointer(DType::BF16), Type::scalar(DType::I32),
                     Type::scalar(DType::F32)};
    kernel.blocks = kernel.host.input(1, DType::I32);
    kernel.threads = 384;
    kernel.shared_bytes = 200000;
  }

  void add_tensor_map() {
    const auto constant = [&](int64_t value) { return kernel.host.constant({value}, DType::I64); };
    kernel.tensor_maps.push_back(
        {0, DType::BF16, {constant(96), kernel.blocks}, {constant(104)}, {64, 128}, 128});
    machine.argument_bytes.push_back(sizeof(TensorMap));
  }

  void run(int64_t rows, int device = 0) {
    load_cuda(kDriver, kernel, "image", device)
        ->launch(std::array{Scalar{0x7000}, Scalar{rows}, Scalar::of_float(0.5)});
  }

  GpuKernel kernel;
};

TEST_F(CudaLaunch, PassesEachArgumentInItsOwnType) {
  run(1000);
  EXPECT_THAT(machine.shape, ElementsAre(1000, 384, 200000));
  EXPECT_EQ(machine.shared_limit, 200000);
  EXPECT_EQ(machine.argument<uint64_t>(0), 0x7000U);
  EXPECT_EQ(machine.argument<int32_t>(1), 1000);
  EXPECT_EQ(machine.argument<float>(2), 0.5F);
}

TEST_F(CudaLaunch, UsesTheDeviceOfTheTensorsAndRestoresTheContext) {
  for (const auto& before :
       {std::vector<void*>{}, {context_of(0)}, {context_of(1)}, {green_context_of(0)}}) {
    machine.contexts = before;
    run(1, 1);
    EXPECT_EQ(machine.loaded_in, context_of(1));
    EXPECT_EQ(machine.launched_in, context_of(1));
    EXPECT_EQ(machine.stream, stream_of(1));
    EXPECT_EQ(machine.contexts, before);
  }
}

TEST_F(CudaLaunch, StaysInAnotherContextOfItsDevice) {
  machine.contexts = {context_of(1), green_context_of(1)};
  run(1, 1);
  EXPECT_EQ(machine.launched_in, green_context_of(1));
  EXPECT_THAT(machine.contexts, ElementsAre(context_of(1), green_context_of(1)));
}

TEST_F(CudaLaunch, StartsEarlyOnlyAKernelThatWaitsAndIsNotCaptured) {
  run(1);
  EXPECT_FALSE(machine.starts_early);
  kernel.most_early_blocks = 8;
  run(9);
  EXPECT_FALSE(machine.starts_early);
  run(1);
  EXPECT_TRUE(machine.starts_early);
  machine.capture_status = 1;
  run(1);
  EXPECT_FALSE(machine.starts_early);
}

TEST_F(CudaLaunch, UnloadsTheModulesThatNoLaunchOrGraphNeeds) {
  machine.capture_status = 1;
  for (int i = 0; i < 300; ++i) run(1);
  const std::set<void*> captured = machine.modules;
  machine.capture_status = 0;
  for (int i = 0; i < 1000; ++i) run(1);
  EXPECT_THAT(machine.modules, testing::IsSupersetOf(captured));
  EXPECT_LE(machine.modules.size(), captured.size() + 256);
}

TEST_F(CudaLaunch, ReportsAFullDeviceAsOutOfMemory) {
  machine.launch_status = Driver::kOutOfMemory;
  EXPECT_THROW(run(1), OutOfMemory);
}

TEST_F(CudaLaunch, LaunchesNothingWithoutBlocks) {
  run(0);
  EXPECT_EQ(machine.launches, 0);
}

TEST_F(CudaLaunch, PersistentKernelTakesWhatTheDeviceHolds) {
  kernel.persistent = true;
  run(1000);
  EXPECT_EQ(machine.shape[0], 264U);
  run(7);
  EXPECT_EQ(machine.shape[0], 7U);
}

TEST_F(CudaLaunch, PersistentClustersAreCountedWhole) {
  kernel.persistent = true;
  kernel.cluster = 7;
  run(700);
  EXPECT_EQ(machine.shape[0], 119U);
}

TEST_F(CudaLaunch, RefusesAKernelThatWouldHang) {
  kernel.registers = 168;
  run(1);
  machine.registers = 128;
  EXPECT_THAT([&] { run(1); }, ThrowsMessage<InternalError>(HasSubstr("compiled with 128")));
  EXPECT_EQ(machine.launches, 1);
}

TEST_F(CudaLaunch, RefusesAGridThatIsTooLarge) {
  EXPECT_THAT([&] { run(int64_t{1} << 31); }, ThrowsMessage<UserError>(HasSubstr("block size")));
}

TEST_F(CudaLaunch, RefusesMoreProgramsThanAPersistentBlockCanCount) {
  kernel.persistent = true;
  run(INT32_MAX - 264);
  EXPECT_EQ(machine.shape[0], 264U);
  EXPECT_THAT([&] { run(INT32_MAX - 263); }, ThrowsMessage<UserError>(HasSubstr("block size")));
}

TEST_F(CudaLaunch, ReportsTheErrorOfTheDriver) {
  machine.launch_status = 700;
  EXPECT_THAT([&] { run(1); },
              ThrowsMessage<std::runtime_error>(HasSubstr("launch scale: illegal address")));
  EXPECT_TRUE(machine.contexts.empty());
}

TEST_F(CudaLaunch, ReportsAFailedAssertionOnceWithTheNextErrorOrAtExit) {
  machine.asserts = true;
  machine.capture_status = 1;
  run(1);
  EXPECT_EQ(machine.capture_mode, 0);
  ASSERT_NE(machine.record, nullptr);
  *machine.record = {.message = {"x > 0"}, .file = {"model.py"}, .line_plus_one = 8};
  machine.launch_status = 719;
  const auto cause = HasSubstr("model.py:7: Assertion `x > 0` failed.");
  EXPECT_THAT([&] { run(1); }, ThrowsMessage<std::runtime_error>(cause));
  EXPECT_THAT([&] { run(1); }, ThrowsMessage<std::runtime_error>(testing::Not(cause)));

  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A forked process reports nothing.
  const auto fail_and_exit = [] {
    machine.record->line_plus_one = 8;
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(fail_and_exit(), testing::ExitedWithCode(0), cause);
}

TEST_F(CudaLaunch, EncodesTensorMapsInBytes) {
  add_tensor_map();
  run(5000);
  const Encoded& map = machine.encoded.at(0);
  EXPECT_EQ(map.dtype, 1);
  EXPECT_EQ(map.address, handle(0x7000));
  EXPECT_THAT(map.sizes, ElementsAre(96, 5000));
  EXPECT_THAT(map.strides, ElementsAre(208));
  EXPECT_THAT(map.box, ElementsAre(64, 128));
  EXPECT_EQ(map.swizzle, 3);
}

TEST_F(CudaLaunch, ClearsABitForSmallTensorsOnOlderDrivers) {
  add_tensor_map();
  const auto is_set = [&](int64_t rows) {
    run(rows);
    return (machine.argument<TensorMap>(3).words[1] >> 21 & 1) != 0;
  };
  EXPECT_FALSE(is_set(10));
  EXPECT_TRUE(is_set(5000));
  machine.version = 13020;
  EXPECT_TRUE(is_set(10));
}

TEST(CudaDriver, NamesTheArchitecture) {
  EXPECT_EQ(kDriver.architecture(0), "sm_90a");
  EXPECT_EQ(kDriver.architecture(1), "sm_86");
}

}  // namespace
}  // namespace tile
