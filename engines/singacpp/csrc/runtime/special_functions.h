/* Vector versions of the C library's functions, valid for every float and with the same special cases. Flushing
   denormals affects only denormal arguments and results. The polynomials are minimax fits, highest power first. */
#pragma once
#include "runtime/double_math.h"

#define POLYNOMIAL(x, ...) horner(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec horner(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

/* 1 where the condition holds, and 0 elsewhere. */
INLINE vec vec_indicator(ivec condition) { return vec_where(condition, vec_splat(1)); }

INLINE vec vec_sign(vec x) { return vec_select(x == x, vec_indicator(x > 0) - vec_indicator(x < 0), x); }

/* Rounds ties to even. Floats from 2^23 on have no fraction, so adding 2^23 rounds the fraction away. */
INLINE vec vec_round(vec x) {
    vec size = vec_abs(x);
    return vec_select(size < 0x1p23f, vec_copysign(size + 0x1p23f - 0x1p23f, x), x);
}

INLINE vec vec_floor(vec x) {
    vec nearest = vec_round(x);
    return nearest - vec_indicator(nearest > x);
}

INLINE vec vec_exp(vec x) {
    vec rounded, p = vec_exp_reduced(vec_clamp(x, vec_splat(-104), vec_splat(89)), &rounded);
    /* 2^n is applied as two factors, since it may lie outside the range of normal floats. */
    ivec n = (ivec)((uvec)rounded - (uvec)vec_splat(EXP_ROUNDER)), half = n >> 1;
    vec first = (vec)((uvec)(half + 127) << 23), second = (vec)((uvec)(n - half + 127) << 23);
    /* Multiplying by an exact 0 keeps masked scores off the processor's slow path for underflow. */
    return vec_fma(first, p, first) * vec_where(x > -104, second);
}

INLINE vec vec_expm1(vec x) {
    vec rounded, p = vec_exp_reduced(vec_clamp(x, vec_splat(-30), vec_splat(89)), &rounded);
    vec half_power = (vec)(((uvec)rounded - 1) << 23);
    return vec_select(vec_abs(x) < 0x1p-30f, x, 2 * vec_fma(half_power, p, half_power - 0.5f));
}

INLINE vec vec_log(vec x) {
    /* x = (1 + f) · 2^e, with 1 + f from √½ to √2. */
    const uvec root_half = (uvec)vec_splat((float)M_SQRT1_2);
    ivec is_denormal = x < 0x1p-126f;
    uvec bits = (uvec)vec_select(is_denormal, x * 0x1p23f, x) - root_half;
    vec f = (vec)((bits & 0x7FFFFF) + root_half) - 1;
    vec e = __builtin_convertvector(((ivec)bits >> 23) - (is_denormal & 23), vec);
    vec q = POLYNOMIAL(f, -0.076254606f, 0.12911761f, -0.13245356f, 0.14180861f, -0.16608658f, 0.20002009f,
                       -0.25001603f, 0.33333325f, -0.49999988f);
    vec y = vec_fma(e, vec_splat((float)M_LN2), vec_fma(f * f, q, f));
    /* log(0) is -inf. For negative, infinite and NaN arguments, sqrt(x) is the right NaN or infinity. */
    ivec ordinary = (x > 0) & (x < INFINITY);
    return vec_bits(~ordinary) ? vec_select(ordinary, y, vec_select(x == 0, vec_splat(-INFINITY), vec_sqrt(x))) : y;
}

/* The second term corrects for the rounding error of 1 + x. */
INLINE vec vec_log1p(vec x) {
    vec sum = 1 + x;
    return vec_select(sum == 1, x, vec_log(sum) + vec_where((sum > 0) & (sum < 0x1p24f), (x - (sum - 1)) / sum));
}

/* erfc(x) · exp(x²) for x >= 0. Past 1 the relative error grows like x², as that of exp(-x²) does. */
INLINE vec vec_scaled_erfc(vec x) {
    vec t = 1 / vec_fma(x, vec_splat(0.5f), vec_splat(1));
    return t *
           POLYNOMIAL(t, 0.091207914f, -0.36597046f, 0.3998286f, 0.032440916f, 0.28257105f, 0.27761397f, 0.2823082f);
}

INLINE vec vec_erf(vec x) {
    vec size = vec_abs(x), square = x * x;
    vec q = POLYNOMIAL(square, 7.806903e-05f, -0.0007997853f, 0.005187162f, -0.026853347f, 0.11283579f, -0.37612626f,
                       0.12837917f);
    vec far = 1 - vec_exp_negative(vec_at_least(-square, vec_splat(-30))) * vec_scaled_erfc(size);
    return vec_select(size < 1, vec_fma(x, q, x), vec_copysign(far, x));
}

/* Returns r, and sets *turns to a whole number, so that x = r + (*turns - shift) · π and |r| <= π/2. */
INLINE dvec reduce_by_pi(dvec x, double shift, dvec *turns) {
    *turns = dvec_fma(x, dvec_splat(M_1_PI), dvec_splat(shift)) + 0x1.8p52 - 0x1.8p52;
    /* π in two parts, the first short enough for its multiples to be exact. */
    dvec r = dvec_fma(*turns - shift, dvec_splat(-0x1.921fb544p1), x);
    return dvec_fma(*turns - shift, dvec_splat(-0x1.0b4611a626331p-33), r);
}

/* sin(x), or cos(x) if `cosine` is set. Lanes beyond 2^20 go to the C library. */
INLINE vec vec_sine(vec x, bool cosine) {
    wide_vec w = widen(x), turns;
    vec r = narrow(reduce_by_pi(w.low, 0.5 * cosine, &turns.low), reduce_by_pi(w.high, 0.5 * cosine, &turns.high));
    vec q = POLYNOMIAL(r * r, -2.5516046e-08f, 2.7627545e-06f, -0.00019843098f, 0.0083333505f, -0.16666667f);
    uvec odd = (uvec)(narrow(turns.low, turns.high) + 0x1.8p23f) << 31;
    vec y = (vec)((uvec)vec_fma(r * r * r, q, r) ^ odd);
    if (!cosine)
        y = vec_select(x == 0, x, y);
    for (uint32_t far = vec_bits(vec_abs(x) > 0x1p20f); far; far &= far - 1) {
        int lane = __builtin_ctz(far);
        y = vec_select(vec_lane_numbers() == lane, vec_splat(cosine ? cosf(x[lane]) : sinf(x[lane])), y);
    }
    return y;
}

INLINE vec vec_pow(vec a, vec b) {
    if (!vec_bits(b != 2))
        return a * a;
    vec y = power_in_double(vec_abs(a), b);
    y = vec_select((b == 0) | (a == 1) | ((a == -1) & (b == b)), vec_splat(1), y);
    ivec is_whole = vec_round(b) == b, odd = is_whole & (vec_round(b / 2) != b / 2);
    y = vec_select(odd, vec_copysign(y, a), y);
    y = vec_select((a < 0) & (a > -INFINITY) & ~is_whole, vec_splat(NAN), y);
    return vec_select(b == 2, a * a, y); /* whatever the other lanes hold */
}
