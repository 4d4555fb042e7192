/* Pairs of bfloat16 numbers. A pair has the size of a float and is passed around as one: loads, stores and
   transpositions keep its bits. Its first number is in the low half.

   AVX-512 and NEON use the processor's instructions, so check bfloat16_support() first. Other builds emulate them. */
#pragma once
#include "runtime/simd.h"

#if defined(ISA_AVX512)
/* Rounds the 32 lanes of two vectors to bfloat16. Inline assembly needs no compiler flag, so the module still loads on
   processors without the instruction. */
INLINE __m512i vec_round_both(vec low, vec high) {
    __m512i halves;
    __asm__("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(high), "vm"(low));
    return halves;
}

typedef uint16_t hvec __attribute__((vector_size(4 * LANES)));
#else
typedef uint32_t pair_bits __attribute__((vector_size(4 * LANES)));

/* Rounds to the nearest, with ties to even, into the high halves. */
INLINE pair_bits vec_round_high(vec x) {
    pair_bits bits = (pair_bits)x, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (pair_bits)vec_select(x != x, (vec)(bits | 0x400000), (vec)rounded) & 0xFFFF0000;
}
#endif

/* Lane i is the pair of first[i] and second[i]. */
INLINE vec vec_pair(vec first, vec second) {
#if defined(ISA_AVX512)
    const hvec order = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                        8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return (vec)_mm512_permutexvar_epi16((__m512i)order, vec_round_both(first, second));
#else
    return (vec)(vec_round_high(first) >> 16 | vec_round_high(second));
#endif
}

/* Loads the first `count` of 2 · LANES floats as pairs of neighbours, padded with zeros. */
INLINE vec vec_load_pairs(const float *p, int64_t count) {
    vec low = vec_load_first(p, count), high = count > LANES ? vec_load_first(p + LANES, count - LANES) : vec_zero();
#if defined(ISA_AVX512)
    return (vec)vec_round_both(low, high);
#else
    vec even = low, odd = low;
    UNROLL
    for (int i = 0; i < LANES; i++) {
        even[i] = (i < LANES / 2 ? low : high)[2 * i % LANES];
        odd[i] = (i < LANES / 2 ? low : high)[2 * i % LANES + 1];
    }
    return vec_pair(even, odd);
#endif
}

/* One pair in every lane. */
INLINE vec vec_splat_pair(const float *p) {
    int32_t bits;
    memcpy(&bits, p, sizeof bits);
    return (vec)(bits + (ivec){0});
}

/* sum + a.first · b.first + a.second · b.second, in each lane. */
INLINE vec vec_dot_pairs(vec a, vec b, vec sum) {
#if defined(ISA_AVX512)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(ISA_NEON)
    __asm__(".arch_extension bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    sum = vec_fma((vec)((pair_bits)a << 16), (vec)((pair_bits)b << 16), sum);
    return vec_fma((vec)((pair_bits)a & 0xFFFF0000), (vec)((pair_bits)b & 0xFFFF0000), sum);
#endif
}
