#include <cmath>
#include <cstring>

#include "tests/llvm/running.h"

namespace tile {
namespace {

using enum DType;
using enum OpKind;

// Narrow floats cross the kernel's edge as f32.
DType carrier(DType dtype) { return is_narrow_float(dtype) ? F32 : dtype; }

void put(uint8_t* to, Scalar value, DType dtype) {
  if (dtype == F32) value.bits = std::bit_cast<int32_t>(static_cast<float>(value.as_float()));
  std::memcpy(to, &value.bits, bytes_of(dtype));
}

Scalar get(const uint8_t* from, DType dtype) {
  Scalar value;
  std::memcpy(&value.bits, from, bytes_of(dtype));
  if (dtype == F32) return Scalar::of_float(std::bit_cast<float>(static_cast<int32_t>(value.bits)));
  return dtype == F64 || dtype == Bool ? value : convert(value, I64, dtype);
}

std::vector<Scalar> samples(DType dtype) {
  std::vector<Scalar> values;
  const double infinity = INFINITY;
  if (is_float(dtype)) {
    for (const double x : {0.0, 1e-44, 3e-39, 1e-7, 0.003, 0.5, 1.0, 2.5, 7.3, 88.7, 100.0, 259.0,
                           464.0, 465.0, 65520.0, 3e38, infinity, std::nan("")}) {
      for (const double sign : {1, -1})
        values.push_back(convert(Scalar::of_float(sign * x), F64, dtype));
    }
  } else {
    for (const int64_t x :
         Ints{0, 1, -1, 2, 7, -7, 100, -128, 255, -32768, INT32_MIN, INT64_MIN, INT64_MAX}) {
      values.push_back(convert(Scalar{x}, I64, dtype));
    }
  }
  return values;
}

double ulps_apart(double got, double wanted, DType dtype) {
  if (std::isnan(got) && std::isnan(wanted)) return 0;
  if (got == wanted) return std::signbit(got) == std::signbit(wanted) ? 0 : INFINITY;
  const int exponent =
      dtype == F64 ? std::ilogb(wanted) - 52 : std::max(std::ilogb(wanted), -126) - 23;
  return std::abs(got - wanted) / std::ldexp(1.0, exponent);
}

class Elementwise : public AtEachWidth {
 protected:
  // Compares with the constant folder. Operands after the first are all `ys`.
  static void check(OpKind kind, DType from, DType to, const std::vector<Scalar>& xs,
                    const std::vector<Scalar>& ys, double ulps) {
    const auto count = std::ssize(xs);
    const int in_bytes = bytes_of(carrier(from));
    const int out_bytes = bytes_of(carrier(to));
    const Guarded<uint8_t> x(count * in_bytes), y(count * in_bytes), out(count * out_bytes);
    for (int64_t i = 0; i < count; ++i) {
      put(&x[i * in_bytes], xs[i], carrier(from));
      put(&y[i * in_bytes], ys[i], carrier(from));
    }
    const std::vector<std::string> names{"%a", "%b", "%b"};
    run(with(R"(kernel @k {
      %px = param {alias=0} : ptr<$in>
      %py = param {alias=1} : ptr<$in>
      %po = param {alias=2} : ptr<$out>
      %x = tensor %px, $n, 1 : tensor<$in>
      %y = tensor %py, $n, 1 : tensor<$in>
      %o = tensor %po, $n, 1 : tensor<$out>
      grid 1 { ^(%i: i32)
        %u = load %x, 0, $n {dims=[0]} : $in[$n]
        %v = load %y, 0, $n {dims=[0]} : $in[$n]
        %a = cast %u : $from[$n]
        %b = cast %v : $from[$n]
        %r = $kind : $to[$n]
        %w = cast %r : $out[$n]
        store %o, %w, 0, $n {dims=[0]}
      }
    })",
             {{"in", cat(name_of(carrier(from)))},
              {"out", cat(name_of(carrier(to)))},
              {"from", cat(name_of(from))},
              {"to", cat(name_of(to))},
              {"n", cat(count)},
              {"kind",
               cat(name_of(kind), " ", join(std::span(names).first(operand_count(kind)), ", "))}}),
        {x.address(), y.address(), out.address()});
    for (int64_t i = 0; i < count; ++i) {
      const std::array operands{xs[i], ys[i], ys[i]};
      const Scalar wanted =
          evaluate(kind, from, to, std::span(operands).first(operand_count(kind)));
      const Scalar got = get(&out[i * out_bytes], carrier(to));
      const bool is_either_zero =
          (kind == Min || kind == Max) && got.as_float() == wanted.as_float();
      ASSERT_TRUE(is_float(to)
                      ? is_either_zero || ulps_apart(got.as_float(), wanted.as_float(), to) <= ulps
                      : got == wanted)
          << name_of(kind) << " " << name_of(from) << " to " << name_of(to) << " of "
          << print(to_attribute(xs[i], from)) << ", " << print(to_attribute(ys[i], from))
          << " gave " << print(to_attribute(got, to)) << ", not "
          << print(to_attribute(wanted, to));
    }
  }

  static void check_pairs(OpKind kind, DType dtype, double ulps = 0) {
    std::vector<Scalar> xs, ys;
    for (const Scalar x : samples(dtype)) {
      for (const Scalar y : samples(dtype)) {
        xs.push_back(x);
        ys.push_back(kind == Shl || kind == Shr ? Scalar{y.bits & (8 * bytes_of(dtype) - 1)} : y);
      }
    }
    check(kind, dtype, has_trait(kind, kCompares) ? Bool : dtype, xs, ys, ulps);
  }
};
INSTANTIATE_TEST_SUITE_P(Bytes, Elementwise, testing::Values(16, 32, 64),
                         testing::PrintToStringParamName());

TEST_P(Elementwise, Integers) {
  for (const DType dtype : {Bool, I8, U8, I32, I64, U64}) {
    for (const OpKind kind : {Add, Sub, Mul, Div, Rem, FloorDiv, Mod, Min, Max, Neg, Abs,
                              And, Or,  Xor, Not, Shl, Shr,      Eq,  Ne,  Lt,  Le})
      check_pairs(kind, dtype);
  }
}

TEST_P(Elementwise, Floats) {
  for (const DType dtype : {F32, F64}) {
    for (const OpKind kind : {Add, Sub, Mul, Fma, Div, Rem, Min, Max, Neg, Abs, Eq, Ne, Lt, Le,
                              Floor, Ceil, Trunc, Round, Sqrt})
      check_pairs(kind, dtype);
    for (const OpKind kind : {Rsqrt, Exp, Exp2, Expm1, Log, Log2, Log1p, Sin, Cos, Tanh, Erf, Pow})
      check_pairs(kind, dtype, 3);
  }
}

std::vector<Scalar> floats_with_step(int64_t step) {
  std::vector<Scalar> values;
  for (int64_t bits = 0; bits <= UINT32_MAX; bits += step)
    values.push_back(Scalar::of_float(std::bit_cast<float>(static_cast<uint32_t>(bits))));
  return values;
}

TEST_P(Elementwise, ApproximationsHoldOverTheWholeRange) {
  const std::vector<Scalar> xs = floats_with_step(20011);
  for (const OpKind kind : {Exp, Exp2, Expm1, Log, Log2, Log1p, Tanh, Erf})
    check(kind, F32, F32, xs, xs, 3);
}

TEST_P(Elementwise, NarrowFloatsRoundToEven) {
  for (const DType dtype : {F16, BF16, F8E4M3, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ}) {
    for (const int64_t step : {1 << 15, 40009})
      check(Cast, F32, dtype, floats_with_step(step), floats_with_step(step), 0);
  }
}

TEST_P(Elementwise, Casts) {
  for (const DType from : {Bool, I8, U8, I64, U64, F16, BF16, F32, F64}) {
    for (const DType to : {Bool, U8, I16, I32, I64, F16, BF16, F32, F64}) {
      std::vector<Scalar> xs = samples(from);
      if (is_float(from) && is_int(to))
        std::erase_if(xs, [](Scalar x) { return !(std::abs(x.as_float()) < 1e9); });
      check(Cast, from, to, xs, xs, 0);
    }
  }
}

}  // namespace
}  // namespace tile
