#if __CUDA_ARCH__ >= 890
#define FLOAT8_CASTS(T, name)                                                                   \
  DEVICE void saturate_pair(T* to, float low, float high) {                                     \
    asm("cvt.rn.satfinite." name ".f32 %0, %1, %2;" : "=h"(*(u16*)to) : "f"(high), "f"(low));   \
  }                                                                                             \
  DEVICE void widen_pair(f16* to, const T* pair) {                                              \
    asm("cvt.rn.f16x2." name " %0, %1;" : "=r"(*(u32*)to) : "h"(*(const u16*)pair));            \
  }
FLOAT8_CASTS(f8e4m3, "e4m3x2")
FLOAT8_CASTS(f8e5m2, "e5m2x2")
#endif
