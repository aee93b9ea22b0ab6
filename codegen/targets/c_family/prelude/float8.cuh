DEVICE float to_float(f8e5m2 x) { return to_float(f16{u16(x.bits << 8)}); }
DEVICE float to_float(f8e4m3 x) {
  if ((x.bits & 0x7f) == 0x7f) return not_a_number<float>();
  return to_float(f16{u16((x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7)}) * 256.0f;
}

// To nearest even. As in PyTorch, what is too large becomes `Overflow` rather than the largest.
template <int Mantissa, int Bias, int Overflow>
DEVICE u8 round_to_byte(float x) {
  const u32 sign = bit_cast<u32>(x) >> 24 & 0x80, bits = bit_cast<u32>(x) & 0x7fffffff;
  if (x != x) return sign | 0x7f;
  if (bits < u32(128 - Bias) << 23) return sign | u32(rintf(fabsf(x) * (1 << (Bias - 1 + Mantissa))));
  const int dropped = 23 - Mantissa;
  const u32 rounded = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return sign | minimum<u32>(rounded - ((127 - Bias) << Mantissa), Overflow);
}
DEVICE void round_pair(f8e4m3* to, float low, float high) {
  to[0].bits = round_to_byte<3, 7, 0x7f>(low);
  to[1].bits = round_to_byte<3, 7, 0x7f>(high);
}
DEVICE void round_pair(f8e5m2* to, float low, float high) {
  to[0].bits = round_to_byte<2, 15, 0x7c>(low);
  to[1].bits = round_to_byte<2, 15, 0x7c>(high);
}
