/* Reductions of one row of `cols` >= 1 floats. */
#pragma once
#include "runtime/double_math.h"

/* The largest value. NaN is ignored here, but still reaches whatever is then computed from the row. */
INLINE float row_max(const float *x, int64_t cols) {
    vec best = vec_splat(-INFINITY);
    for (int64_t j = 0; j < cols; j += LANES)
        best = vec_running_max(vec_load_padded(x + j, cols - j, -INFINITY), best);
    return vec_max_lane(best);
}

/* Σ exp(x - max). The terms are stored too, unless `exps` is NULL. */
INLINE double row_exp_sum(const float *x, int64_t cols, float max, float *exps) {
    wide_vec sum = {0};
    for (int64_t j = 0; j < cols; j += LANES) {
        vec e = vec_exp_negative(vec_load_padded(x + j, cols - j, -INFINITY) - max);
        if (exps)
            vec_store_first(exps + j, e, cols - j);
        wide_add(&sum, e);
    }
    return wide_total(sum);
}

INLINE double row_dot(const float *a, const float *b, int64_t cols) {
    wide_vec sum = {0};
    for (int64_t j = 0; j < cols; j += LANES)
        wide_add_product(&sum, vec_load_first(a + j, cols - j), vec_load_first(b + j, cols - j));
    return wide_total(sum);
}

/* About how long a pass over a row takes, given the cycles for each element. */
INLINE double row_cycles(int64_t cols, double cycles) { return 40 + cycles * (double)cols; }
