// Divides each of `a` by its `b` in place, correctly rounded. With r the rounded 1 / b, the product
// q = a * r is nearly right, q * b - a is exact, and one correction then rounds as a / b does
// (Markstein). That fails where anything overflows, which leaves a NaN, or underflows: so a divisor
// must be moderate, and a dividend not tiny. Without `Tiny`, a quotient under 2^-27 need only stay
// under that, and keep its sign. The signs below keep a zero's for a positive divisor, and only with
// `Signed` is a negative one as quick.
template <int N, bool Tiny, bool Signed>
DEVICE void divide_group(float* a, const float* b) {
  float q[N];
  bool is_right = true;
  u32 least = ~0u;
  UNROLL for (int i = 0; i < N; ++i) {
    const float r = moderate_reciprocal(b[i]), near = a[i] * r;
    q[i] = fmaf(-fmaf(near, b[i], -a[i]), r, near);
    const float size = Signed ? fabsf(b[i]) : b[i];
    is_right &= (size >= 0x1p-64f) & (size <= 0x1p32f) & (q[i] == q[i]);
    if (Signed) q[i] = bit_cast<float>(bit_cast<u32>(q[i]) | (bit_cast<u32>(near) & 0x80000000));
    least = minimum<u32>(least, 2 * bit_cast<u32>(a[i]) - 1);  // Drops the sign; 0 wraps.
  }
  if (Tiny) is_right &= least >= 2 * bit_cast<u32>(0x1p-92f);
  if (__builtin_expect(!is_right, 0)) {
    UNROLL for (int i = 0; i < N; ++i) q[i] = a[i] / b[i];
  }
  copy<N>(a, q);
}

// As floor_divide or modulo of 64-bit integers, where many lanes share `b` and so its inverse. The
// product with that is the quotient, or one less (Barrett). A quotient below 0 is the complement of
// one that is not: for b > 0, floor(a / b) is ~(~a / b), and floor(a / -b) is ~floor((a - 1) / b).
template <bool IsQuotient, class T>
DEVICE T divide_by_shared(T a, T b) {
  const u64 flips = b < 0 ? ~u64(0) : 0, d = maximum<u64>(magnitude(b), 1);
  const u64 below = a < T(b < 0) ? ~u64(0) : 0, n = (a + flips) ^ below;
  const u64 near = high_product(n, ~u64(0) / d);
  const u64 q = (near + (n - near * d >= d)) ^ below ^ flips;
  return (IsQuotient ? q : a - q * b) & (b == 0 ? 0 : ~u64(0));
}
