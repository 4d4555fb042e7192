/* A vector of LANES floats. Arithmetic, comparison and indexing are the compiler's own operators, and take a scalar on
   either side; this file adds what has no operator. Pointers need no alignment. */
#pragma once
#include "runtime/common.h"

#include <string.h>

#if defined(ISA_AVX512)
#include <immintrin.h>
#define LANES     16
#define REGISTERS 32
#elif defined(ISA_AVX2)
#include <immintrin.h>
#define LANES     8
#define REGISTERS 16
#elif defined(ISA_NEON)
#include <arm_neon.h>
#define LANES     4
#define REGISTERS 32
#else
#define LANES     4
#define REGISTERS 16
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
/* A comparison gives an ivec: -1 where it holds, and 0 elsewhere. A cast to or from vec keeps the bits. */
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE vec vec_zero(void) { return (vec){0}; }
INLINE vec vec_splat(float x) { return x - (vec){0}; }
INLINE vec vec_load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(float *p, vec v) { *(unaligned_vec *)p = v; }

/* Returns {0, 1, 2, ...}. */
INLINE ivec vec_lane_numbers(void) {
    ivec numbers = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

/* Loads the first `count` lanes and zeroes the rest, whose memory is not touched. count >= 0, and may exceed LANES. */
INLINE vec vec_load_first(const float *p, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return vec_load(p);
#if defined(ISA_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), p);
#elif defined(ISA_AVX2)
    return _mm256_maskload_ps(p, (__m256i)(vec_lane_numbers() < (int32_t)count));
#else
    return (vec){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
#endif
}

/* Stores the first `count` lanes. count >= 0, and may exceed LANES. */
INLINE void vec_store_first(float *p, vec v, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        vec_store(p, v);
        return;
    }
#if defined(ISA_AVX512)
    _mm512_mask_storeu_ps(p, (__mmask16)((1u << count) - 1), v);
#elif defined(ISA_AVX2)
    /* AVX2's masked store takes tens of cycles on AMD. */
    __m128 part = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(p, part);
        part = _mm256_extractf128_ps(v, 1);
        p += 4;
    }
    if (count & 2) {
        _mm_storeu_si64(p, _mm_castps_si128(part));
        part = _mm_movehl_ps(part, part);
        p += 2;
    }
    if (count & 1)
        _mm_store_ss(p, part);
#else
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            p[i] = v[i];
#endif
}

/* a * b + c, rounded once wherever the instruction set can. */
INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(ISA_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(ISA_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(ISA_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* condition ? a : b in each lane, where condition comes from a comparison. */
INLINE vec vec_select(ivec condition, vec a, vec b) { return (vec)((condition & (ivec)a) | (~condition & (ivec)b)); }

/* Bit i is whether the comparison holds in lane i. */
INLINE uint32_t vec_bits(ivec condition) {
#if defined(ISA_AVX512)
    return _mm512_movepi32_mask((__m512i)condition);
#elif defined(ISA_AVX2)
    return (uint32_t)_mm256_movemask_ps((vec)condition);
#else
    ivec bits = condition & (ivec){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

/* max(x, floor), which is NaN where x is NaN. `floor` must not be NaN. */
INLINE vec vec_at_least(vec x, vec floor) {
#if defined(ISA_AVX512)
    return _mm512_max_ps(floor, x);
#elif defined(ISA_AVX2)
    return _mm256_max_ps(floor, x);
#elif defined(ISA_NEON)
    return vmaxq_f32(floor, x);
#else
    return vec_select(x < floor, floor, x);
#endif
}

/* max(x, best), which is `best` where x is NaN. `best` must not be NaN. */
INLINE vec vec_running_max(vec x, vec best) {
#if defined(ISA_AVX512)
    return _mm512_max_ps(x, best);
#elif defined(ISA_AVX2)
    return _mm256_max_ps(x, best);
#else
    return vec_select(x > best, x, best);
#endif
}

INLINE vec vec_relu(vec x) { return vec_at_least(x, vec_zero()); }

INLINE vec vec_sqrt(vec x) {
#if defined(ISA_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(ISA_AVX2)
    return _mm256_sqrt_ps(x);
#elif defined(ISA_NEON)
    return vsqrtq_f32(x);
#else
    return (vec){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
#endif
}

/* Lane i of the result is lane i ^ distance of v. `distance` must be a constant. */
INLINE vec vec_swap_lanes(vec v, int distance) {
#if defined(__clang__)
    vec partners = v;
    UNROLL
    for (int i = 0; i < LANES; i++)
        partners[i] = v[i ^ distance];
    return partners;
#else
    return __builtin_shuffle(v, vec_lane_numbers() ^ distance);
#endif
}

/* The sum of the lanes, added in pairs. */
INLINE float vec_sum(vec v) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        v += vec_swap_lanes(v, half);
    return v[0];
}

/* The largest of the lanes, none of which may be NaN. */
INLINE float vec_max_lane(vec v) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        v = vec_running_max(vec_swap_lanes(v, half), v);
    return v[0];
}
