// PyTorch's arithmetic and other small things, in terms of the primitives.
template <class To, class From>
DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
DEVICE T* shared_at(int bytes) {
  return (T*)(shared_memory() + bytes);
}

// By whole registers where it can, so that narrow elements stay packed.
template <int N, class T>
DEVICE void copy(T* to, const T* from) {
  if constexpr (sizeof(T) < 4 && N * sizeof(T) % 4 == 0) {
    copy<N * sizeof(T) / 4>((u32*)to, (const u32*)from);
  } else {
    UNROLL for (int i = 0; i < N; ++i) to[i] = from[i];
  }
}

// Copies an aligned pair of 16-bit elements, with 0 for those that are not live.
DEVICE void keep_pair(void* to, const void* from, bool low, bool high) {
  *(u32*)to = *(const u32*)from & ((low ? 0xFFFFu : 0) | (high ? 0xFFFF0000u : 0));
}

DEVICE float to_float(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }
// Element `i` of an array of pairs.
DEVICE float to_float_at(const bf16* pairs, int i) {
  const u32 pair = ((const u32*)pairs)[i / 2];
  return bit_cast<float>(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
}
template <class T>
DEVICE T round_to(float x) {
  alignas(4) T pair[2];
  round_pair(pair, x, x);
  return pair[0];
}

template <class T>
DEVICE T infinity() {
  return bit_cast<float>(0x7f800000);
}
template <class T>
DEVICE T not_a_number() {
  return bit_cast<float>(0x7fc00000);
}

template <class T>
DEVICE T magnitude(T a) {
  return a < 0 ? T(0 - u64(a)) : a;
}
template <class T>
DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

// On pairs of 16-bit floats. A target may have its own.
#define ON_PAIRS(name, formula)                                                           \
  template <class T>                                                                      \
  DEVICE void name(T* to, T a0, T a1, T b0, T b1) {                                       \
    const auto apply = [](float a, float b) { return formula; };                          \
    round_pair(to, apply(to_float(a0), to_float(b0)), apply(to_float(a1), to_float(b1))); \
  }
ON_PAIRS(add_pair, a + b)
ON_PAIRS(sub_pair, a - b)
ON_PAIRS(mul_pair, a * b)
ON_PAIRS(min_pair, minimum(a, b))
ON_PAIRS(max_pair, maximum(a, b))
template <class T>
DEVICE void abs_pair(T* to, T low, T high) {
  *(u32*)to = (low.bits | u32(high.bits) << 16) & 0x7fff7fff;
}
template <int N, class T>
DEVICE float maximum_of_pairs(const T* elements) {
  const auto raise = [](T* pair, const T* by) { max_pair(pair, pair[0], pair[1], by[0], by[1]); };
  alignas(4) T best[4];
  copy<2>(best, elements);
  copy<2>(best + 2, elements + N - 2);
  UNROLL for (int i = 2; i < N - 2; i += 2) raise(best + i % 4, elements + i);
  raise(best, best + 2);
  return maximum(to_float(best[0]), to_float(best[1]));
}

template <class T>
DEVICE T quotient(T a, T b) {
  return b == 0 ? 0 : T(-1) < 0 && b == T(-1) ? T(0 - u64(a)) : a / b;
}
template <class T>
DEVICE T rest(T a, T b) {
  return b == 0 || (T(-1) < 0 && b == T(-1)) ? 0 : a % b;
}
template <class T>
DEVICE T floor_divide(T a, T b) {
  return quotient(a, b) - (rest(a, b) != 0 && (a < 0) != (b < 0));
}
template <class T>
DEVICE T modulo(T a, T b) {
  return rest(a, b) != 0 && (a < 0) != (b < 0) ? rest(a, b) + b : rest(a, b);
}

// With `Flips`, `other` is a mask for the own lane_id. In an array of words, NVRTC would keep a
// value of 8 bytes in local memory.
template <class T, bool Flips = false>
DEVICE T shuffle(T value, int other) {
  if constexpr (sizeof(T) == 8) {
    const u64 bits = bit_cast<u64>(value);
    const u64 low = shuffle<u32, Flips>(u32(bits), other);
    return bit_cast<T>(u64(shuffle<u32, Flips>(u32(bits >> 32), other)) << 32 | low);
  } else {
    u32 word = 0;
    memcpy(&word, &value, sizeof(T));
    return bit_cast<T>(Flips ? shuffle_word_xor(word, other) : shuffle_word(word, other));
  }
}
template <class T>
DEVICE T shuffle_xor(T value, int xor_mask) {
  return shuffle<T, true>(value, xor_mask);
}
