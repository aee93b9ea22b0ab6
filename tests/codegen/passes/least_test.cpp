#include "codegen/passes/least.h"

#include "codegen/gpu/passes.h"
#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

// The least of a row of random keys with many ties, after those of another such row.
std::string selecting(int64_t length, int64_t count, const char* key = "i32") {
  const auto lanes = [](const char* dtype, int64_t size) { return cat(dtype, "[", size, "]"); };
  const std::string keys = lanes(key, length);
  const std::string tags = lanes("i32", length);
  const std::string results = cat(" {dim=0} : ", lanes(key, count), ", ", lanes("i32", count));
  return cat("%given = load %ids, 0, 0, ", length, " {dims=[1]} : ", tags,      //
             "\n%a = cast %given : ", keys, "\n%i = iota : ", tags,             //
             "\n%b = sub %a, ", key, "(1) : ", keys, "\n%j = not %i : ", tags,  //
             "\n%none = constant {value=2147483647} : ", lanes(key, count),     //
             "\n%last = constant {value=2147483647} : ", lanes("i32", count),   //
             "\n%c, %k = least %a, %i, %none, %last", results,                  //
             "\n%d, %l = least %b, %j, %c, %k", results,                        //
             "\n%r = cast %l : ", lanes("f32", count), "\nstore %out, %r, 0, 0, ", count,
             " {dims=[1]}");
}

Function expect_same_after(const std::function<void(Function&)>& pass, const std::string& body) {
  Function function = after(pass, kernel_with(body));
  expect_same_results(parse(kernel_with(body)), function, {0, 0});
  return function;
}

TEST(ExpandLeast, ServesAnyLengthAndCount) {
  for (const auto& [length, count] :
       {std::pair{1, 1}, {9, 1}, {3, 5}, {11, 11}, {16, 4}, {45, 6}}) {
    for (const int64_t most : {0, 1000}) {
      const Function function =
          expect_same_after([&](Function& f) { expand_least(f, most); }, selecting(length, count));
      EXPECT_EQ(count_of(function, OpKind::Least), 0);
      EXPECT_EQ(count_of(function, OpKind::For), most == 0 && count > 1 ? 2 : 0);
    }
  }
}

TEST(PackRanks, JoinsHalvesThatFit) {
  for (const auto& [key, tiles] : {std::pair{"i32", 1}, {"i64", 2}}) {
    const Function function = expect_same_after(pack_ranks, selecting(20, 7, key));
    EXPECT_EQ(ops(function, OpKind::Least).back()->results.size(), tiles);
  }
}

TEST(SiftRows, DealsOutOnlyLongRows) {
  const auto sift = [](Function& function) {
    function.attributes.set("threads", 32);
    pack_ranks(function);
    sift_rows(function, gpu_target("sm_90a"));
  };
  const auto of_length = [](int64_t length) {
    return replaced(selecting(length, 8), cat("0, 0, ", length, " {"), "0, 0, 64 {");
  };
  EXPECT_EQ(count_of(expect_same_after(sift, of_length(512)), OpKind::Deal), 2);
  EXPECT_EQ(count_of(expect_same_after(sift, of_length(256)), OpKind::Deal), 0);
}

}  // namespace
}  // namespace tile
