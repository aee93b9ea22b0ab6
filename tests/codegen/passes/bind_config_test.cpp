#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

Function product() {
  return parse_valid(kernel_with(R"(
    %bm = block_size {axis=0} : i32
    %bk = block_size {axis=1} : i32
    %a = load %h, 0, 0, %bm, %bk {dims=[0,1]} : bf16[rows,inner]
    %b = load %h, 8, 0, %bk, 3 {dims=[0,1]} : bf16[inner,columns]
    %zero = constant {value=0.0} : f32[rows,columns]
    %c = dot %a, %b, %zero : f32[rows,columns]
    %renamed = arrange %c {dims=[0,1]} : f32[other,columns]
    store %out, %renamed, 0, 0, %bm, 3 {dims=[0,1]})",
                                 R"(
    axis rows {slot=0}
    axis inner {max=16, min=2, power_of_two=1, slot=1}
    axis columns {size=3}
    axis other {slot=2})"));
}

TEST(BindConfig, GivesAxesThatLineUpTheSameLanes) {
  Function function = product();
  bind_config(function, {.block_sizes = {5, 4, 5}}, [](const AxisUse& use) {
    return use.dot_rows_bytes == 2 ? 16 : use.dot_inner_bytes == 2 ? 8 : use.block_size;
  });
  verify(function);
  EXPECT_THAT(print(function), HasSubstr("load %h, 0, 0, 5, 4 {dims=[0,1]} : bf16[16,8]"));
  EXPECT_THAT(print(function), HasSubstr("arrange %c {dims=[0,1]} : f32[16,3]"));
  expect_same_at_all_sizes(bound(product(), {.block_sizes = {5, 4, 5}}), function);
}

TEST(BindConfig, RefusesBadBlockSizes) {
  const auto refuses = [](const Ints& sizes, const char* message) {
    EXPECT_THAT([&] { bound(product(), {.block_sizes = sizes}); },
                testing::ThrowsMessage<UserError>(HasSubstr(message)));
  };
  refuses({0, 4, 0}, "block_sizes[0] is 0, but the block size of 'rows' must be at least 1");
  refuses({4, 1, 4}, "at least 2");
  refuses({4, int64_t{1} << 31, 4}, "at most 1073741824");
  refuses({4, 6, 4}, "a power of two");
  refuses({4, 4}, "'other' needs entry 2");
  refuses({4, 4, 8}, "their block sizes are 4 and 8");
}

TEST(BindConfig, SqueezesAnAxisThatGainedLanes) {
  const Function traced = parse_valid(kernel_with(R"(
    %v = load %x, 0, 0, 1, 4 {dims=[0,1]} : f32[one,four]
    %e = exp %v : f32[one,four]
    %row = arrange %e {dims=[1]} : f32[four]
    store %out, %row, 0, 0, 4 {dims=[1]})",
                                                  "axis one {size=1}\n axis four {size=4}"));
  expect_same_at_all_sizes(bound(traced, {}), bound(traced, {}, 3));
}

}  // namespace
}  // namespace tile
