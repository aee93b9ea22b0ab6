// The FNUZ kinds have no infinity and no -0, whose code 0x80 is their only NaN.
DEVICE float e5m2_value(u32 code) { return to_float(f16{u16(code << 8)}); }
DEVICE float e4m3_value(u32 code, float scale) {
  return to_float(f16{u16((code & 0x80) << 8 | (code & 0x7f) << 7)}) * scale;
}
DEVICE float decode(f8e5m2 x) { return e5m2_value(x.bits); }
DEVICE float decode(f8e4m3 x) {
  return (x.bits & 0x7f) == 0x7f ? not_a_number<float>() : e4m3_value(x.bits, 256.0f);
}
DEVICE float decode(f8e5m2fnuz x) {
  if (x.bits == 0x80) return not_a_number<float>();
  return (x.bits & 0x7c) == 0x7c ? e5m2_value(x.bits - 4) : e5m2_value(x.bits) * 0.5f;
}
DEVICE float decode(f8e4m3fnuz x) {
  return x.bits == 0x80 ? not_a_number<float>() : e4m3_value(x.bits, 128.0f);
}

// To nearest even. What is too large gets the code `Overflow`.
template <int Mantissa, int Bias, int Overflow>
DEVICE u8 round_to_byte(float x) {
  constexpr bool is_fnuz = Overflow == 0x80;
  const u32 sign = bit_cast<u32>(x) >> 24 & 0x80, bits = bit_cast<u32>(x) & 0x7fffffff;
  if (x != x) return is_fnuz ? 0x80 : sign | 0x7f;
  if (bits < u32(128 - Bias) << 23) {
    const u32 steps = u32(rintf(fabsf(x) * (1 << (Bias - 1 + Mantissa))));
    return is_fnuz && steps == 0 ? 0 : sign | steps;
  }
  const int dropped = 23 - Mantissa;
  const u32 rounded = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return sign | minimum<u32>(rounded - ((127 - Bias) << Mantissa), Overflow);
}
#define ROUND_PAIR(name, T, ...)                   \
  DEVICE void name(T* to, float low, float high) { \
    to[0].bits = round_to_byte<__VA_ARGS__>(low);  \
    to[1].bits = round_to_byte<__VA_ARGS__>(high); \
  }
ROUND_PAIR(round_pair, f8e4m3fnuz, 3, 8, 0x80)
ROUND_PAIR(round_pair, f8e5m2fnuz, 2, 16, 0x80)

// f16 holds every fp8 number.
template <class T>
DEVICE void widen_pair(f16* to, const T* pair) {
  round_pair(to, decode(pair[0]), decode(pair[1]));
}
#ifdef FLOAT8_CASTS
template <class T>
DEVICE float to_float_at(const T* pairs, int i) {
  alignas(4) f16 wide[2];
  widen_pair(wide, pairs + i / 2 * 2);
  return to_float(wide[i % 2]);
}
template <class T>
DEVICE float to_float(T x) {
  alignas(2) const T pair[2] = {x, {}};
  return to_float_at(pair, 0);
}
#else
ROUND_PAIR(saturate_pair, f8e4m3, 3, 7, 0x7e)
ROUND_PAIR(saturate_pair, f8e5m2, 2, 15, 0x7b)
template <class T>
DEVICE float to_float_at(const T* pairs, int i) {
  return decode(pairs[i]);
}
template <class T>
DEVICE float to_float(T x) {
  return decode(x);
}
#endif

// As in PyTorch, what is too large gets the code after the largest number's: NaN, or infinity.
DEVICE void round_pair(f8e4m3* to, float low, float high) {
  saturate_pair(to, low, high);
  if (fabsf(low) > 464.0f) *(u16*)to += 1;
  if (fabsf(high) > 464.0f) *(u16*)to += 0x100;
}
DEVICE void round_pair(f8e5m2* to, float low, float high) {
  saturate_pair(to, low, high);
  if (fabsf(low) >= 61440.0f) *(u16*)to += 1;
  if (fabsf(high) >= 61440.0f) *(u16*)to += 0x100;
}
