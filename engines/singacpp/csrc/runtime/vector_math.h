/* Functions of vectors in single precision. NaN gives NaN in all of them. */
#pragma once
#include "runtime/simd.h"

#include <math.h>

typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

/* v where the condition holds, and exactly 0 elsewhere. */
INLINE vec vec_where(ivec condition, vec v) { return (vec)(condition & (ivec)v); }

/* vec_where for a condition in the form that vec_bits returns. */
INLINE vec vec_where_bits(uint32_t bits, vec v) {
#if defined(ISA_AVX512)
    return _mm512_maskz_mov_ps((__mmask16)bits, v);
#else
    return vec_where(((int32_t)bits & 1 << vec_lane_numbers()) != 0, v);
#endif
}

/* The condition that holds in the first `count` lanes. */
INLINE ivec vec_first_lanes(int64_t count) { return vec_lane_numbers() < (int32_t)min64(count, LANES); }

/* Like vec_load_first, with `filler` in the remaining lanes. */
INLINE vec vec_load_padded(const float *p, int64_t count, float filler) {
    if (__builtin_expect(count >= LANES, 1))
        return vec_load(p);
    return vec_select(vec_first_lanes(count), vec_load_first(p, count), vec_splat(filler));
}

INLINE vec vec_abs(vec x) { return (vec)((ivec)x & INT32_MAX); }

INLINE vec vec_copysign(vec magnitude, vec sign) { return (vec)((ivec)vec_abs(magnitude) | ((ivec)sign & INT32_MIN)); }

INLINE vec vec_max(vec a, vec b) { return vec_select((a > b) | (a != a), a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select((a < b) | (a != a), a, b); }

/* The bounds must not be NaN. */
INLINE vec vec_clamp(vec x, vec low, vec high) { return -vec_at_least(-vec_at_least(x, low), -high); }

/* v where `side` is positive or NaN, else slope · v: a leaky relu, or its gradient. A slope of 0 gives exactly 0. */
INLINE vec vec_rectify(vec side, vec v, float slope) {
    return vec_select(side <= 0, vec_where(vec_splat(slope) != 0, v * slope), v);
}

/* Adding this constant rounds a float to an integer n, and leaves the biased exponent n + 127 in the low bits. */
#define EXP_ROUNDER (0x1.8p23f + 127)

/* Returns p and sets *rounded to n + EXP_ROUNDER, so that exp(x) = 2^n · (1 + p). */
INLINE vec vec_exp_reduced(vec x, vec *rounded) {
    *rounded = vec_fma(x, vec_splat((float)M_LOG2E), vec_splat(EXP_ROUNDER));
    vec n = *rounded - EXP_ROUNDER;
    /* ln 2 in two parts, the first short enough for its multiples to be exact. */
    vec r = vec_fma(n, vec_splat(-0x1.62ep-1f), x);
    r = vec_fma(n, vec_splat((float)(0x1.62ep-1 - M_LN2)), r);
    /* A least-squares fit of (exp(r) - 1 - r) / r² for |r| <= ln 2 / 2, good to 2e-8. */
    vec q = vec_fma(r, vec_splat(0.0013941216f), vec_splat(0.008366828f));
    q = vec_fma(r, q, vec_splat(0.04166635f));
    q = vec_fma(r, q, vec_splat(0.1666654f));
    q = vec_fma(r, q, vec_splat(0.5f));
    return vec_fma(r * r, q, r);
}

/* For x <= 0, returns p and sets *power to a power of two, so that exp(x) = *power · (1 + p). Underflow gives 0. */
INLINE vec vec_exp_parts(vec x, vec *power) {
    vec rounded, p = vec_exp_reduced(vec_at_least(x, vec_splat(-88)), &rounded);
    *power = (vec)((uvec)rounded << 23);
    return p;
}

/* exp(x) for x <= 0, within 2 ulps. */
INLINE vec vec_exp_negative(vec x) {
    vec power, p = vec_exp_parts(x, &power);
    return vec_fma(power, p, power);
}

/* Within 3 ulps. */
INLINE vec vec_sigmoid(vec x) {
    vec e = vec_exp_negative(-vec_abs(x));
    return vec_select(x < 0, e, vec_splat(1)) / (1 + e);
}

/* Within 3 ulps, near 0 too. */
INLINE vec vec_tanh(vec x) {
    vec power, p = vec_exp_parts(-2 * vec_abs(x), &power);
    vec exp_minus_1 = vec_fma(power, p, power - 1);
    return vec_copysign(exp_minus_1 / (exp_minus_1 + 2), x);
}
