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
DEVICE int atomic_add(int* at, int value) { return fetch_add((u32*)at, u32(value)); }
DEVICE i64 atomic_add(i64* at, i64 value) { return fetch_add((u64*)at, u64(value)); }
template <class T>
DEVICE T atomic_cas(T* at, T value, T expected) {
  typedef typename Word<sizeof(T)>::Type Bits;
  return bit_cast<T>(compare_and_swap((Bits*)at, bit_cast<Bits>(expected), bit_cast<Bits>(value)));
}
