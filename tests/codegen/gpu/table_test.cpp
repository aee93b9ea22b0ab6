#include "codegen/gpu/lower/table.h"

#include "codegen/pipeline.h"
#include "tests/codegen/gpu_testing.h"

namespace tile {
namespace {

GpuKernel scaling(const Config& config) {
  const Function function = parse_valid(R"(kernel @scale {table_params=[0,1,2]} {
    %n = param {min=0} : i32
    %unused = param : i64
    %px = param {alias=0} : ptr<f32>
    %gain = param : f32
    %x = tensor %px, %n, 1 : tensor<f32>
    grid %n { ^(%i: i32)
      %value = load %x, %i {dims=[]} : f32
      %scaled = mul %value, %gain : f32
      store %x, %scaled, %i {dims=[]}
    }
  })");
  return compile_for_gpu(function, config, gpu_target("sm_90a"));
}

TEST(ReadParamsFromTable, GivesAColumnToEachParamThatIsRead) {
  const GpuKernel kernel = scaling({.num_warps = 1});
  const ArgumentTable table = kernel.table.value_or(ArgumentTable());
  ASSERT_EQ(mapped(table.columns, &ArgumentTable::Column::param), (std::vector{2, 3}));
  EXPECT_FALSE(table.columns[0].is_shared);
  EXPECT_TRUE(table.columns[1].is_shared);
  EXPECT_GE(table.columns[0].offset, 4 * table.rows);
  EXPECT_EQ(table.columns[1].offset, table.columns[0].offset + 8 * table.rows);
  EXPECT_GT(table.rows, 300);
  EXPECT_LE(table.bytes, 4096);
  EXPECT_THAT(kernel.source, HasSubstr("table_row<"));
}

TEST(ReadParamsFromTable, LeavesAPersistentKernel) {
  EXPECT_FALSE(scaling({.num_warps = 1, .persistent = true}).table);
}

}  // namespace
}  // namespace tile
