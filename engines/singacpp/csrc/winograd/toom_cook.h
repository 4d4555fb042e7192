/* The one-dimensional transforms behind Winograd's algorithm, for any tile size.

   With `span` points, m = span - k + 1 outputs of a k-tap filter g over the inputs d take only `span` products:

       y = combine(normalize(evaluate(g)) * interpolate(d))

   The points are 0, then pairs +a and -a, then infinity. A pair shares its even and its odd powers, which halves the
   work. All sizes are constants once inlined, so the coefficients fold and only straight-line code is left. */
#pragma once
#include "runtime/simd.h"

enum { MAX_SPAN = 8 };

INLINE int pair_count(int span) { return span / 2 - 1; }

/* For six points, 5/8 and 3/2 give less than half the rounding error of the usual 1 and 2. */
INLINE float pair_point(int span, int pair) {
    if (span == 6)
        return pair == 0 ? 0.625f : 1.5f;
    return pair == 0 ? 1.0f : pair == 1 ? 0.5f : 2.0f;
}

INLINE vec add_scaled(vec sum, float factor, vec x) {
    return factor == 1 ? sum + x : factor == -1 ? sum - x : vec_fma(vec_splat(factor), x, sum);
}

/* The values at the points of the polynomial with n >= 2 coefficients. */
INLINE void evaluate(int span, int n, const vec *coefficients, vec *values) {
    values[0] = coefficients[0];
    values[span - 1] = coefficients[n - 1];
    UNROLL
    for (int pair = 0; pair < pair_count(span); pair++) {
        float a = pair_point(span, pair), power = 1;
        vec even = coefficients[0], odd = coefficients[1];
        UNROLL
        for (int i = 2; i < n; i += 2) {
            power *= a * a;
            even = add_scaled(even, power, coefficients[i]);
            if (i + 1 < n)
                odd = add_scaled(odd, power, coefficients[i + 1]);
        }
        values[2 * pair + 1] = add_scaled(even, a, odd);
        values[2 * pair + 2] = add_scaled(even, -a, odd);
    }
}

/* The transpose of evaluate: n results from a value for each point. */
INLINE void combine(int span, int n, const vec *values, vec *results) {
    UNROLL
    for (int i = 0; i < n; i++) {
        bool started = i == 0 || i == n - 1;
        vec sum = values[i == 0 ? 0 : span - 1];
        UNROLL
        for (int pair = 0; pair < pair_count(span); pair++) {
            vec both = add_scaled(values[2 * pair + 1], i % 2 ? -1 : 1, values[2 * pair + 2]);
            float power = __builtin_powif(pair_point(span, pair), i);
            sum = started || pair > 0 ? add_scaled(sum, power, both) : power * both;
        }
        results[i] = sum;
    }
}

/* The sum of d[0], d[2], d[4], ..., weighted by the coefficients of Π (x² - a²) over all pairs ±a but `skipped`. */
INLINE vec vanishing_sum(int span, int skipped, const vec *d) {
    int factors = pair_count(span) - (skipped >= 0);
    vec terms[MAX_SPAN / 2];
    UNROLL
    for (int i = 0; i <= factors; i++)
        terms[i] = d[2 * i];
    UNROLL
    for (int factor = 0; factor < factors; factor++) {
        float a = pair_point(span, factor + (skipped >= 0 && factor >= skipped));
        UNROLL
        for (int i = 0; i < MAX_SPAN / 2 - 1; i++)
            if (i < factors - factor)
                terms[i] = add_scaled(terms[i + 1], -a * a, terms[i]);
    }
    return terms[0];
}

/* The transpose of Lagrange interpolation. For each point, it sums d weighted by the coefficients of the polynomial
   that is 0 at all the other points. */
INLINE void interpolate(int span, const vec *d, vec *values) {
    values[0] = vanishing_sum(span, -1, d);
    values[span - 1] = vanishing_sum(span, -1, d + 1);
    UNROLL
    for (int pair = 0; pair < pair_count(span); pair++) {
        vec odd = vanishing_sum(span, pair, d + 1), even = vanishing_sum(span, pair, d + 2);
        values[2 * pair + 1] = add_scaled(even, pair_point(span, pair), odd);
        values[2 * pair + 2] = add_scaled(even, -pair_point(span, pair), odd);
    }
}

/* Applies the denominators that `interpolate` leaves out: the value of each point's polynomial at that point. */
INLINE void normalize(int span, vec *values) {
    UNROLL
    for (int point = 0; point < span - 1; point++) {
        double x = point == 0 ? 0 : pair_point(span, (point - 1) / 2), product = 1;
        UNROLL
        for (int pair = 0; pair < pair_count(span); pair++) {
            double a = pair_point(span, pair);
            product *= point > 0 && pair == (point - 1) / 2 ? 2 * a * a : x * x - a * a;
        }
        values[point] *= (float)(1 / product);
    }
}
