// Philox4x32-10 (Salmon et al., 2011).
#include <array>

#include "codegen/ir/formula.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

constexpr int kRounds = 10;
constexpr std::array<uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
// The largest f32 factor that keeps 2^31 below 1.
constexpr double kToUnitInterval = 4.6566127342e-10;

struct Words {
  Expr low;
  Expr high;
};

Words halves(Expr pair) { return {pair.to(DType::U32), (pair >> 32).to(DType::U32)}; }

}  // namespace

Operands random_words(Tracer& tracer, Operand seed, Operand counter) {
  if (!is_int(seed.dtype()) || !is_int(counter.dtype())) {
    throw UserError("TypeInferenceError", "The seed and the offsets must be integers.");
  }
  Builder b = tracer.builder();
  const auto words_of = [&](Operand x) { return halves(Expr{&b, x.value}.to(DType::U64)); };
  Words key = words_of(item(tracer, seed));
  Words first = words_of(counter);
  Words second{first.low.like(0), first.low.like(0)};
  for (int round = 0; round < kRounds; ++round) {
    const Words p = halves(first.low.to(DType::U64) * kMultipliers[0]);
    const Words q = halves(second.low.to(DType::U64) * kMultipliers[1]);
    first = {q.high ^ first.high ^ key.low, q.low};
    second = {p.high ^ second.high ^ key.high, p.low};
    key = {key.low + kKeySteps[0], key.high + kKeySteps[1]};
  }
  return mapped(std::array{first.low, first.high, second.low, second.high},
                [](Expr word) { return Operand{word.to(DType::I32).value}; });
}

Operand uniform(Tracer& tracer, Operand word) {
  Builder b = tracer.builder();
  const Expr bits{&b, word.value};
  return {(select(bits < 0, ~bits, bits).to(DType::F32) * kToUnitInterval).value};
}

}  // namespace tile::trace
