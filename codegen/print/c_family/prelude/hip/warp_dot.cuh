// The most elements of each operand that a thread gives to one MFMA.
template <class T>
constexpr int kMfmaElements = sizeof(T) == 4 ? 1 : 8 / sizeof(T);
#if defined(__gfx90a__)
template <> constexpr int kMfmaElements<i8> = 4;
#elif defined(__gfx950__)
template <> constexpr int kMfmaElements<i8> = 16;
template <> constexpr int kMfmaElements<f16> = 8;
template <> constexpr int kMfmaElements<bf16> = 8;
#endif

// d (16 x 16) += a @ b, of each of which a thread holds `Count` elements. With its operands swapped,
// MFMA gives each thread four columns of one row, which is how the next dot takes its `a`.
template <int Count, class Sum, class T>
DEVICE void warp_dot(Sum* d, const T* a, const T* b) {
  constexpr int step = Count < kMfmaElements<T> ? Count : kMfmaElements<T>;
  UNROLL for (int i = 0; i < Count; i += step) mfma<4 * step>(d, b + i, a + i);
}

#ifdef __gfx90a__
// This chip's MFMA of f16 takes denormals for 0, and gradients are often that small.
template <int Count>
DEVICE void warp_dot(float* d, const f16* a, const f16* b) {
  float wide_a[Count], wide_b[Count];
  UNROLL for (int i = 0; i < Count; ++i) wide_a[i] = to_float(a[i]), wide_b[i] = to_float(b[i]);
  warp_dot<Count>(d, wide_a, wide_b);
}
#endif
