// An integer of a few bits becomes a float with no conversion, which is slow. Its bits go in the
// fraction of a power of two, where the last of them counts 1, and that power is then taken away.
template <class T>
DEVICE u32 word_at(const T* elements, int i) {
  return ((const u32*)elements)[i * sizeof(T) / 4];
}

// (`Width` bits of the word from `first` on ^ Flip) + Bias
template <int Width, int Flip, int Bias>
DEVICE float float_of_field(u32 word, int first) {
  const int shift = first + Width <= 23 ? 0 : first >= 16 ? 16 : first;
  first -= shift;
  const u32 power = (127 + 23 - first) << 23;
  const u32 bits = mask_and_flip(word >> shift, ((1u << Width) - 1) << first, power | Flip << first);
  return bit_cast<float>(bits) - (bit_cast<float>(power) - Bias);
}

DEVICE constexpr int fraction_bits(const f16*) { return 10; }
DEVICE constexpr int fraction_bits(const bf16*) { return 7; }
// One that the type holds exactly. Unlike round_to, these fold to a constant.
DEVICE bf16 whole_number(const bf16*, float x) { return {u16(bit_cast<u32>(x) >> 16)}; }
DEVICE f16 whole_number(const f16*, float x) {
  return {u16(x == 0 ? 0 : (bit_cast<u32>(x) >> 13) - (112 << 10))};
}

// The same for elements `i` and `i + 1`, of 8 or 16 bits, whose fields begin at bit `Shift`.
template <int Width, int Flip, int Bias, int Shift, class Float, class T>
DEVICE void pair_of_fields(Float* to, const T* elements, int i) {
  constexpr u32 both = 0x10001;
  const float power = 1 << fraction_bits(to);
  u32 word = word_at(elements, i);
  if (sizeof(T) == 1) word = permute_bytes(word, i % 4 == 0 ? 0x1100 : 0x3322);
  const u32 bits = mask_and_flip(word >> Shift, ((1u << Width) - 1) * both,
                                 (whole_number(to, power).bits | Flip) * both);
  const Float taken = whole_number(to, power - Bias);
  sub_pair(to, Float{u16(bits)}, Float{u16(bits >> 16)}, taken, taken);
}
