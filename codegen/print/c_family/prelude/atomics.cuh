template <int Bytes> struct Word { typedef u64 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<2> { typedef u16 Type; };

template <class T> DEVICE T widen(T x) { return x; }
DEVICE float widen(f16 x) { return to_float(x); }
DEVICE float widen(bf16 x) { return to_float(x); }
template <class T, class Wide> DEVICE void narrow(T& to, Wide x) { to = T(x); }
DEVICE void narrow(f16& to, float x) { to = round_to<f16>(x); }
DEVICE void narrow(bf16& to, float x) { to = round_to<bf16>(x); }

// Each returns the old contents.
#define ATOMIC(name, result)                                       \
  template <class T>                                               \
  DEVICE T atomic_##name(T* at, T value) {                         \
    typedef typename Word<sizeof(T)>::Type Bits;                   \
    for (Bits seen = read_global((Bits*)at);;) {                   \
      const auto a = widen(bit_cast<T>(seen)), b = widen(value);   \
      T next;                                                      \
      narrow(next, result);                                        \
      const Bits old = compare_and_swap((Bits*)at, seen, bit_cast<Bits>(next)); \
      if (old == seen) return bit_cast<T>(old);                    \
      seen = old;                                                  \
    }                                                              \
  }
ATOMIC(add, a + b)
ATOMIC(min, minimum(a, b))
ATOMIC(max, maximum(a, b))
ATOMIC(and, a & b)
ATOMIC(or, a | b)
ATOMIC(xor, a ^ b)
ATOMIC(xchg, ((void)a, b))
DEVICE float atomic_add(float* at, float value) { return fetch_add(at, value); }
DEVICE double atomic_add(double* at, double value) { return fetch_add(at, value); }
#define INTEGER_ATOMIC(name, Narrow, Wide)                                                        \
  DEVICE int atomic_##name(int* at, int value) { return fetch_##name((Narrow*)at, Narrow(value)); } \
  DEVICE i64 atomic_##name(i64* at, i64 value) { return fetch_##name((Wide*)at, Wide(value)); }
INTEGER_ATOMIC(add, u32, u64)
INTEGER_ATOMIC(min, int, i64)
INTEGER_ATOMIC(max, int, i64)
INTEGER_ATOMIC(and, u32, u64)
INTEGER_ATOMIC(or, u32, u64)
INTEGER_ATOMIC(xor, u32, u64)
// The bits of floats rise with them as ints, and those of negative ones fall as u32s. NaN must win,
// but only one of its signs does. So a NaN is written with that sign, as is one that was lost.
#define FLOAT_ATOMIC(name, opposite, nan)                                                         \
  DEVICE float atomic_##name(float* at, float value) {                                            \
    const u32 bits = value != value ? nan : bit_cast<u32>(value);                                 \
    const float old = bit_cast<float>(int(bits) < 0 ? fetch_##opposite((u32*)at, bits)            \
                                                    : u32(fetch_##name((int*)at, int(bits))));    \
    if (old != old) int(nan) < 0 ? fetch_max((u32*)at, nan) : fetch_max((int*)at, int(nan));      \
    return old;                                                                                   \
  }
FLOAT_ATOMIC(min, max, 0xffffffffu)
FLOAT_ATOMIC(max, min, 0x7fffffffu)
template <class T>
DEVICE T atomic_cas(T* at, T value, T expected) {
  typedef typename Word<sizeof(T)>::Type Bits;
  return bit_cast<T>(compare_and_swap((Bits*)at, bit_cast<Bits>(expected), bit_cast<Bits>(value)));
}
