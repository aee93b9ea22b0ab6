// Seeded kernels of index arithmetic, masks and comparisons, which the passes must not change the
// results of. They look for a proof that does not hold.
#include <random>

#include "tests/codegen/pass_testing.h"

namespace tile {
namespace {

class RandomKernel {
 public:
  explicit RandomKernel(int seed) : random_(seed + 1) {}

  // Each trip folds everything that it computes into a checksum and a sum of tiles.
  std::string body() {
    add_scalars(2);
    const std::string blocks = bounded(1, 3);
    text_ += cat("grid ", blocks, " { ^(%g: i32)\n");
    scalars_.insert(scalars_.end(), {"%g", define(cat("mul %g, ", constant()), "i32")});
    add_scalars(3);
    const std::string begin = chance(2) ? "0" : bounded(-8, 8);
    const std::string end = chance(2) ? pick({"%m", "%n"}) : bounded(0, 40);
    const std::string step = pick({"1", "3", "4", "8"});
    text_ +=
        cat("%zero = constant {value=0.0} : f32[2,4]\n%check, %total = for ", begin, ", ", end,
            ", ", step, ", 1, %zero : i32, f32[2,4] { ^(%i: i32, %hash: i32, %sum: f32[2,4])\n");
    const std::string left = define(cat("sub ", end, ", %i"), "i32");
    scalars_.insert(scalars_.end(), {"%i", "%i", left, define("min " + left + ", " + step, "i32")});
    add_scalars(6);
    const std::string sum = define("add %sum, " + masked_tile(), kTile);
    text_ += cat("yield ", checksum(), ", ", sum, R"(
      }
      %row = mul %g, 2 : i32
      store %ids, %check, %g, 0 {dims=[]}
      store %out, %total, %row, 0, 2, 4 {dims=[0,1]}
    })");
    return text_;
  }

 private:
  static constexpr std::string_view kTile = "f32[2,4]";

  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  std::string pick(const std::vector<std::string>& from) { return from[random_() % from.size()]; }
  std::string constant() { return pick({"-3", "-1", "0", "1", "2", "3", "4", "7", "8", "16"}); }
  std::string scalar() { return chance(3) ? constant() : pick(scalars_); }

  std::string define(const std::string& op, std::string_view type) {
    std::string name = cat("%v", next_++);
    text_ += cat(name, " = ", op, " : ", type, "\n");
    return name;
  }

  std::string bounded(int least, int most) {
    return define(cat("min ", define(cat("max ", pick(scalars_), ", ", least), "i32"), ", ", most),
                  "i32");
  }

  std::string binary(const std::vector<std::string>& kinds, const std::string& a,
                     const std::string& b, std::string_view type) {
    const std::string kind = pick(kinds);
    return define(chance(3) ? cat(kind, " ", b, ", ", a) : cat(kind, " ", a, ", ", b), type);
  }

  void add_scalars(int count) {
    for (; count > 0; --count) {
      const std::string a = pick(scalars_);
      const std::string b = scalar();
      if (chance(5)) {
        const std::string test = binary({"lt", "le", "eq", "ne"}, a, b, "bool");
        scalars_.push_back(define(cat("select ", test, ", ", b, ", ", scalar()), "i32"));
      } else if (chance(3)) {
        const std::string by = chance(4) ? b : constant();
        scalars_.push_back(binary({"div", "rem", "floordiv", "mod", "and", "xor"}, a, by, "i32"));
      } else if (chance(4)) {
        const std::string kind = pick({"mul ", "shl ", "shr "});
        scalars_.push_back(define(cat(kind, a, ", ", pick({"1", "2", "3"})), "i32"));
      } else {
        scalars_.push_back(binary({"add", "sub", "min", "max"}, a, b, "i32"));
      }
    }
  }

  std::string checksum() {
    std::string hash = "%hash";
    for (const std::string& value : scalars_) {
      hash = define(cat("add ", define("mul " + hash + ", 31", "i32"), ", ", value), "i32");
    }
    return hash;
  }

  std::string index_tile(bool along_rows) {
    const std::string_view type = along_rows ? "i32[2]" : "i32[4]";
    const std::string lanes = define("iota", type);
    const std::string origin = along_rows || chance(3) ? scalar() : "%i";
    const std::string index = binary({"add", "add", "sub"}, lanes, origin, type);
    return define(cat("arrange ", index, along_rows ? " {dims=[0,-1]}" : " {dims=[-1,0]}"),
                  "i32[2,4]");
  }

  std::string condition(int depth) {
    const std::string_view type = "bool[2,4]";
    if (depth > 0 && chance(4)) return define("not " + condition(depth - 1), type);
    const bool joins = depth > 0 && chance(2);
    const std::string a = joins ? condition(depth - 1) : index_tile(false);
    const std::string b = joins ? condition(depth - 1) : chance(2) ? index_tile(true) : scalar();
    return joins ? binary({"and", "or"}, a, b, type) : binary({"lt", "le"}, a, b, type);
  }

  std::string masked_tile() {
    const std::string count = bounded(-1, 4);
    std::string tile = define(cat("load %x, 0, 0, 2, ", count, " {dims=[0,1]}"), kTile);
    for (int step = 0; step < 3; ++step) {
      const std::string fill = pick({"0.0", "1.0"});
      if (chance(3)) {
        tile = define(cat("select ", condition(2), ", ", tile, ", f32(", fill, ")"), kTile);
      } else if (chance(3)) {
        tile = binary({"add", "mul", "max"}, tile, cat("f32(", fill, ")"), kTile);
      } else {
        const std::string live = chance(2) ? count : pick(scalars_);
        tile = define(
            cat("mask ", tile, ", ", live, " {dim=", chance(4) ? 0 : 1, ", fill=", fill, "}"),
            kTile);
      }
    }
    return tile;
  }

  std::mt19937 random_;
  std::vector<std::string> scalars_ = {"%m", "%n"};
  std::string text_;
  int next_ = 0;
};

// --gtest_repeat=N with --gtest_shuffle tries other seeds.
TEST(RandomKernels, KeepTheirResults) {
  constexpr int kKernels = 60;
  const int run = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  for (int seed = run * kKernels; seed < (run + 1) * kKernels && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const auto passes = [&](Function& function) {
      simplify(function);
      verify(function);
      split_loops(function, seed % 2 == 0);
      verify(function);
      simplify(function);
    };
    checked(passes, RandomKernel(seed).body());
  }
}

}  // namespace
}  // namespace tile
