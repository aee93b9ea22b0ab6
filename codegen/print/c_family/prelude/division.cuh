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
