/* Vectors of doubles: for long sums, and for functions whose float result has to be right to the last place. */
#pragma once
#include "runtime/vector_math.h"

/* A dvec has half as many lanes as a vec. */
typedef double dvec __attribute__((vector_size(4 * LANES)));
typedef uint64_t qvec __attribute__((vector_size(4 * LANES)));

/* A vec widened to double precision. In memory it is LANES doubles. */
typedef struct {
    dvec low, high;
} wide_vec;

INLINE dvec dvec_splat(double x) { return x - (dvec){0}; }

INLINE dvec dvec_select(qvec condition, dvec a, dvec b) { return (dvec)vec_select((ivec)condition, (vec)a, (vec)b); }

INLINE dvec dvec_fma(dvec a, dvec b, dvec c) {
#if defined(ISA_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(ISA_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#elif defined(ISA_NEON)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE wide_vec widen(vec v) {
#if defined(ISA_AVX512)
    return (wide_vec){_mm512_cvtps_pd(_mm512_castps512_ps256(v)), _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1))};
#elif defined(ISA_AVX2)
    return (wide_vec){_mm256_cvtps_pd(_mm256_castps256_ps128(v)), _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1))};
#elif defined(ISA_NEON)
    return (wide_vec){vcvt_f64_f32(vget_low_f32(v)), vcvt_high_f64_f32(v)};
#else
    return (wide_vec){{v[0], v[1]}, {v[2], v[3]}};
#endif
}

INLINE vec narrow(dvec low, dvec high) {
#if defined(ISA_AVX512)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif defined(ISA_AVX2)
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#elif defined(ISA_NEON)
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
#else
    return (vec){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
#endif
}

INLINE void wide_add(wide_vec *sum, vec v) {
    wide_vec w = widen(v);
    sum->low += w.low;
    sum->high += w.high;
}

/* *sum += a · b, where the product can neither overflow nor round. */
INLINE void wide_add_product(wide_vec *sum, vec a, vec b) {
    wide_vec wa = widen(a), wb = widen(b);
    sum->low = dvec_fma(wa.low, wb.low, sum->low);
    sum->high = dvec_fma(wa.high, wb.high, sum->high);
}

INLINE double wide_total(wide_vec w) {
    dvec both = w.low + w.high;
    double total = 0;
    UNROLL
    for (int i = 0; i < LANES / 2; i++)
        total += both[i];
    return total;
}

/* Like vec_exp_parts, but for x of either sign, and accurate to 1e-11. x is clamped to ±200, beyond the range of any
   float result. */
INLINE dvec dvec_exp_parts(dvec x, dvec *power) {
    static const double taylor[] = {1 / 362880., 1 / 40320., 1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2., 1};
    const double rounder = 0x1.8p52 + 1023;
    x = dvec_select((qvec)(x < -200), dvec_splat(-200), dvec_select((qvec)(x > 200), dvec_splat(200), x));
    dvec rounded = dvec_fma(x, dvec_splat(M_LOG2E), dvec_splat(rounder));
    *power = (dvec)((qvec)rounded << 52);
    dvec r = dvec_fma(rounded - rounder, dvec_splat(-M_LN2), x), p = dvec_splat(taylor[0]);
    UNROLL
    for (int i = 1; i < 9; i++)
        p = dvec_fma(p, r, dvec_splat(taylor[i]));
    return p * r;
}

INLINE dvec dvec_exp(dvec x) {
    dvec power, p = dvec_exp_parts(x, &power);
    return dvec_fma(power, p, power);
}

INLINE dvec dvec_sigmoid(dvec x) { return 1 / (1 + dvec_exp(-x)); }

INLINE dvec dvec_tanh(dvec x) {
    dvec power, p = dvec_exp_parts(x + x, &power), exp_minus_1 = dvec_fma(power, p, power - 1);
    return exp_minus_1 / (exp_minus_1 + 2);
}

/* log((1 + s) / (1 - s)) by its series: good to 1e-12 for |s| < 0.172, and to 2e-8 for |s| <= 1/3. */
INLINE dvec dvec_log_ratio(dvec s) {
    dvec series = dvec_splat(2. / 13);
    UNROLL
    for (int i = 11; i > 0; i -= 2)
        series = dvec_fma(series, s * s, dvec_splat(2. / i));
    return series * s;
}

/* log(x) for any x but a denormal double, which widening a float never gives. */
INLINE dvec dvec_log(dvec x) {
    /* x = m · 2^e, with m from √½ to √2. */
    const qvec root_half = (qvec)dvec_splat(M_SQRT1_2), one = (qvec)dvec_splat(1);
    qvec bits = (qvec)x + (one - root_half);
    dvec m = (dvec)((bits << 12 >> 12) + root_half);
    dvec e = (dvec)(bits >> 52 | (qvec)dvec_splat(0x1p52)) - (0x1p52 + 1023);
    dvec y = dvec_fma(e, dvec_splat(M_LN2), dvec_log_ratio((m - 1) / (m + 1)));
    y = dvec_select((qvec)(x < INFINITY), y, x);
    y = dvec_select((qvec)(x == 0), dvec_splat(-INFINITY), y);
    return dvec_select((qvec)(x < 0), dvec_splat(NAN), y);
}

/* function(x), computed in double precision and rounded once. */
INLINE vec in_double(dvec function(dvec), vec x) {
    wide_vec w = widen(x);
    return narrow(function(w.low), function(w.high));
}

/* exp(exponent · log(base)), computed in double precision. */
INLINE vec power_in_double(vec base, vec exponent) {
    wide_vec b = widen(base), e = widen(exponent);
    return narrow(dvec_exp(e.low * dvec_log(b.low)), dvec_exp(e.high * dvec_log(b.high)));
}
