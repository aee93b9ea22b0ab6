#include "codegen/tune/space.h"

#include <set>

#include "codegen/tune/models.h"
#include "tests/codegen/ir_testing.h"

namespace tile {
namespace {

using ::testing::ElementsAre;

// Doubles a matrix of 4096 x 4096.
Function doubling(const std::string& row_facts, const std::string& column_facts) {
  return parse_valid(cat(R"(kernel @double {
    axis rows {hint=4096, )",
                         row_facts, R"(}
    axis columns {hint=4096, )",
                         column_facts, R"(}
    %p = param {alias=0, align=16} : ptr<f32>
    %x = tensor %p, 4096, 4096, 4096, 1 : tensor<f32>
    %height = block_size {axis=0} : i32
    %width = block_size {axis=1} : i32
    %down = div 4096, %height : i32
    %across = div 4096, %width : i32
    grid %down, %across {axes=[0,1]} { ^(%i: i32, %j: i32)
      %top = mul %i, %height : i32
      %left = mul %j, %width : i32
      %v = load %x, %top, %left, %height, %width {dims=[0, 1]} : f32[rows,columns]
      %w = add %v, %v : f32[rows,columns]
      store %x, %w, %top, %left, %height, %width {dims=[0, 1]}
    }
  })"));
}

Space space_of(const std::vector<const Function*>& functions, const Target& target,
               const std::vector<Tunable>& tunables = {},
               const std::vector<std::string>& fixed = {}) {
  Config shared;
  for (const Function* function : functions) {
    shared = complete_config(*function, shared, target, functions.size() == 1);
  }
  const std::vector<Config> first(functions.size(), shared);
  return {functions, first, target, tunables, fixed};
}

std::vector<Candidate> candidates_of(const Space& space) {
  std::vector<Candidate> all;
  for (const Point& point : rank(space.landscape(), 100000)) all.push_back(space.candidate(point));
  return all;
}

const Target kCpu{.name = "cpu", .cpu_threads = 8, .vector_bytes = 32};

TEST(Space, StartsWithTheDefaultAndLeavesOutTilesThatDoNotFit) {
  const Function function = doubling("slot=0", "slot=1");
  const std::vector<const Function*> functions{&function};
  const Target gpu = gpu_target("sm_90a");
  const Space space = space_of(functions, gpu);
  const std::vector<Candidate> all = candidates_of(space);
  EXPECT_EQ(all.at(0).configs.at(0), complete_config(function, {}, gpu));
  ASSERT_GT(all.size(), 500);
  for (size_t i = 1; i < all.size(); ++i) {
    const Config& config = all[i].configs.at(0);
    EXPECT_LE(config.block_sizes[0] * config.block_sizes[1], 192 * 32 * config.num_warps);
  }
  EXPECT_EQ(space.predict({Config{.block_sizes = {4096, 4096}}}), std::nullopt);
}

TEST(Space, PrefersLongRunsOfMemoryOnEachTarget) {
  const Function function = doubling("slot=0", "slot=1");
  for (const Target& target : {kCpu, gpu_target("sm_90a")}) {
    const Space space = space_of({&function}, target);
    const auto time = [&](int64_t rows, int64_t columns) {
      return space.predict({Config{.block_sizes = {rows, columns}}}).value();
    };
    EXPECT_LT(1.5 * time(4, 1024), time(4096, 1)) << target.name;
    EXPECT_LT(1.5 * time(4, 1024), time(1, 4)) << target.name;
  }
}

TEST(Space, KeepsToTheBoundsOfEveryAxisThatSharesASlot) {
  const Function one = doubling("min=16, slot=0", "slot=1");
  const Function other = doubling("max=64, slot=0", "slot=2");
  std::set<int64_t> sizes;
  for (const Candidate& each : candidates_of(space_of({&one, &other}, kCpu))) {
    sizes.insert(each.configs[0].block_sizes[0]);
    EXPECT_EQ(each.configs[0].block_sizes, each.configs[1].block_sizes);
    EXPECT_EQ(each.configs[0].loop_order.size(), each.configs[1].loop_order.size());
  }
  EXPECT_THAT(sizes, ElementsAre(16, 32, 64));
}

TEST(Space, VariesTunablesAndNotWhatIsFixed) {
  const Function function = doubling("slot=0", "slot=1");
  Ints values;
  for (const Candidate& each :
       candidates_of(space_of({&function}, kCpu, {{3, 2}}, {"block_sizes", "loop_orders"})))
    values.push_back(each.tunables.at(0));
  EXPECT_THAT(values, ElementsAre(2, 0, 1));
}

TEST(Space, FindsThePointNearestToAnyConfig) {
  const Function function = doubling("slot=0", "slot=1");
  const Space space = space_of({&function}, gpu_target("sm_90a"));
  for (const Point& point : rank(space.landscape(), 200))
    EXPECT_EQ(space.nearest_point(space.candidate(point)), point);
  const Candidate foreign{{Config{.block_sizes = {7, 1 << 20}, .num_warps = 100}}, {}};
  const Config near = space.candidate(space.nearest_point(foreign)).configs.at(0);
  EXPECT_THAT(near.block_sizes, ElementsAre(8, 4096));
  EXPECT_EQ(near.num_warps, 32);
}

}  // namespace
}  // namespace tile
