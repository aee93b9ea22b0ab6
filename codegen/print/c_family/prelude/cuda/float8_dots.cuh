// A warp's dot of fp8, as two of f16. Each takes one pair from every word of both operands: the
// order of K is the same in the two, and does not matter otherwise.
#define FLOAT8_DOT(T)                                             \
  template <int Count>                                            \
  DEVICE void warp_dot(float* d, const T* a, const T* b) {        \
    UNROLL for (int first = 0; first < 4; first += 2) {           \
      alignas(16) f16 left[Count / 2], right[Count / 2];          \
      UNROLL for (int i = 0; i < Count / 2; i += 2) {             \
        widen_pair(left + i, a + 2 * i + first);                  \
        widen_pair(right + i, b + 2 * i + first);                 \
      }                                                           \
      warp_dot<Count / 2>(d, left, right);                        \
    }                                                             \
  }
FLOAT8_DOT(f8e4m3)
FLOAT8_DOT(f8e5m2)
