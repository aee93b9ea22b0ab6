// Seeded kernels, against the interpreter. They look for a tile that is fused past a write, kept in
// memory that is still needed, or not computed on a lane that matters. Integers keep them exact.
#include <random>

#include "tests/codegen/interpreter.h"
#include "tests/llvm/running.h"

namespace tile {
namespace {

std::string kernel_of(std::string_view body) {
  return cat(R"(kernel @k {
    %px = param {alias=0} : ptr<i32>
    %py = param {alias=1} : ptr<i32>
    %m = param : i32
    %n = param : i32
    %x = tensor %px, 64, 64, 64, 1 : tensor<i32>
    %y = tensor %py, 64, 64, 64, 1 : tensor<i32>
    grid 1 { ^(%g: i32)
  )",
             body, "}\n}");
}

class RandomTiles {
 public:
  explicit RandomTiles(int seed)
      : random_(seed), side_(pick({"5", "16", "19"})), tile_(cat("i32[", side_, ",", side_, "]")) {
    for (const char* size : {"%m", "%n"})
      counts_.push_back(define(cat("min ", size, ", ", side_), "i32"));
    counts_.push_back(side_);
    tiles_ = {load(), load()};
    add_ops(8, 2);
    for (int i = 0; i < 2; ++i)
      text_ += cat("store %y, ", tile(), ", 40, ", 20 * i, ", ", counts(), "\n");
  }

  std::string text() const { return kernel_of(text_); }

 private:
  using Names = std::vector<std::string>;

  std::string pick(const Names& from) { return from[random_() % from.size()]; }
  std::string name() { return cat("%v", next_++); }
  // Mostly a recent one, so that little is dead.
  std::string tile() {
    return tiles_[tiles_.size() - 1 - random_() % std::min<size_t>(tiles_.size(), 4)];
  }
  std::string counts() {
    return cat(pick(counts_), ", ", pick(counts_), pick({" {dims=[0,1]}", " {dims=[1,0]}"}));
  }
  std::string place() { return cat(random_() % 3, ", ", random_() % 3, ", ", counts()); }
  std::string load() { return define(cat("load ", pick({"%x", "%y"}), ", ", place()), tile_); }

  std::string define(const std::string& op, std::string_view type) {
    std::string result = name();
    text_ += cat(result, " = ", op, " : ", type, "\n");
    return result;
  }

  std::string masked(const std::string& count, int64_t dim, const std::string& fill = "0") {
    return define(cat("mask ", tile(), ", ", count, " {dim=", dim, ", fill=", fill, "}"), tile_);
  }

  std::string reduced() {
    const auto dim = static_cast<int64_t>(random_() % 2);
    const std::string source = random_() % 2 == 0 ? tile() : masked(pick(counts_), dim);
    const std::string line = define(
        cat("reduce ", source, " {combine=\"", pick({"add", "add", "max"}), "\", dim=", dim, "}"),
        cat("i32[", side_, "]"));
    return define(cat("arrange ", line, pick({" {dims=[0,-1]}", " {dims=[-1,0]}"})), tile_);
  }

  std::string dot() {
    const std::string depth = pick(counts_);
    const std::string acc = tile();
    if (random_() % 2 == 0) return define(cat("dot ", tile(), ", ", tile(), ", ", acc), tile_);
    return define(cat("dot ", masked(depth, 1), ", ", masked(depth, 0), ", ", acc), tile_);
  }

  void add_block(const Names& arguments, int depth) {
    const Names tiles = tiles_;
    tiles_.insert(tiles_.end(), arguments.begin(), arguments.end());
    add_ops(3, depth);
    text_ += cat("yield ", tile(), ", ", tile(), "\n}");
    tiles_ = tiles;
  }

  void add_control(int depth) {
    const Names results{name(), name()};
    const std::string types = cat(" : ", tile_, ", ", tile_);
    if (random_() % 3 == 0) {
      const std::string test = define(cat("lt ", pick(counts_), ", ", pick(counts_)), "bool");
      text_ += cat(join(results, ", "), " = if ", test, types, " {\n");
      add_block({}, depth);
      text_ += " {\n";
      add_block({}, depth);
    } else {
      const std::string trip = name();
      const Names carried{name(), name()};
      text_ += cat(join(results, ", "), " = for 2, 5, 1, ", tile(), ", ", tile(), types, " { ^(",
                   trip, ": i32, ", carried[0], ": ", tile_, ", ", carried[1], ": ", tile_, ")\n");
      counts_.push_back(trip);
      add_block(carried, depth);
      counts_.pop_back();
    }
    text_ += "\n";
    tiles_.insert(tiles_.end(), results.begin(), results.end());
  }

  void add_ops(int count, int depth) {
    for (; count > 0; --count) {
      switch (random_() % 12) {
        case 0: tiles_.push_back(load()); break;
        case 1: text_ += cat("store %y, ", tile(), ", ", place(), "\n"); break;
        case 2: tiles_.push_back(masked(pick(counts_), count % 2, pick({"0", "3"}))); break;
        case 3: tiles_.push_back(define(cat("arrange ", tile(), " {dims=[1,0]}"), tile_)); break;
        case 4: tiles_.push_back(reduced()); break;
        case 5: tiles_.push_back(dot()); break;
        case 6:
        case 7:
          if (depth > 0) add_control(depth - 1);
          break;
        default:
          tiles_.push_back(define(
              cat(pick({"add ", "sub ", "mul ", "xor ", "mod "}), tile(), ", ", tile()), tile_));
      }
    }
  }

  std::mt19937 random_;
  std::string side_;
  std::string tile_;
  std::string text_;
  int next_ = 0;
  Names tiles_;
  Names counts_;
};

AT_EACH_WIDTH(RandomKernels);

// --gtest_repeat=N with --gtest_shuffle tries other seeds.
TEST_P(RandomKernels, AgreeWithTheInterpreter) {
  constexpr int kKernels = 20;
  const int round = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  const Memory start = interpret(parse(kernel_of("")), {0, 0});
  const auto first = static_cast<int>(round * 100 + GetParam()) * kKernels;
  for (int seed = first; seed < first + kKernels; ++seed) {
    const std::string text = RandomTiles(seed).text();
    const Ints sizes{seed % 7, 18 - seed % 5};
    const Guarded<int32_t> x(std::ssize(start[0]), [&](int64_t i) { return start[0][i]; });
    const Guarded<int32_t> y(std::ssize(start[1]), [&](int64_t i) { return start[1][i]; });
    run(text, {x.address(), y.address(), {sizes[0]}, {sizes[1]}});
    ASSERT_TRUE(std::ranges::equal(y, interpret(parse(text), sizes)[1]))
        << "with sizes " << join(sizes, ", ") << "\n"
        << text;
  }
}

}  // namespace
}  // namespace tile
