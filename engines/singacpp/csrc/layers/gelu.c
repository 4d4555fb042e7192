#include "api/activation.h"
#include "runtime/ranges.h"
#include "runtime/special_functions.h"

enum { CHAINS = 2 }; /* vectors that are interleaved, to hide the latency of each */

typedef struct {
    bool by_tanh;
    const float *x, *dy;
    float *y, *derivatives; /* in the backward pass, `derivatives` is dx */
} gelu;

/* Returns Φ(x), and sets *density to its derivative. Both come from one exponential, and keep their relative precision
   far into the lower tail. `by_tanh` is a constant. */
INLINE vec distribution(bool by_tanh, vec x, vec *density) {
    vec square = x * x;
    if (by_tanh) { /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        const float linear = (float)(M_2_SQRTPI * M_SQRT2), cubic = linear * 0.044715f;
        vec e = vec_exp_negative(-vec_abs(x) * vec_fma(square, vec_splat(cubic), vec_splat(linear)));
        vec upper = 1 / (1 + e), lower = e * upper;
        *density = vec_where(e != 0, lower * upper * vec_fma(square, vec_splat(3 * cubic), vec_splat(linear)));
        return vec_select(x < 0, lower, upper);
    }
    vec e = vec_exp_negative(-0.5f * square), lower = 0.5f * e * vec_scaled_erfc(vec_abs(x) * (float)M_SQRT1_2);
    *density = e * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    return vec_select(x < 0, lower, 1 - lower);
}

/* Processes `chains` <= CHAINS vectors of `count` lanes, from element i on. */
INLINE void apply(bool by_tanh, bool backward, const gelu *g, int64_t i, int chains, int64_t count) {
    vec x[CHAINS], cdf[CHAINS], density[CHAINS];
    UNROLL
    for (int k = 0; k < chains; k++) {
        x[k] = vec_load_first(g->x + i + k * LANES, count);
        cdf[k] = distribution(by_tanh, x[k], &density[k]);
    }
    UNROLL
    for (int k = 0; k < chains; k++, i += LANES) {
        vec derivative = vec_fma(x[k], density[k], cdf[k]);
        if (backward) {
            vec_store_first(g->derivatives + i, derivative * vec_load_first(g->dy + i, count), count);
            continue;
        }
        vec_store_first(g->y + i, x[k] * cdf[k], count);
        if (g->derivatives)
            vec_store_first(g->derivatives + i, derivative, count);
    }
}

INLINE void apply_range(bool by_tanh, bool backward, gelu g, range r) {
    int64_t i = r.begin;
    for (; i + CHAINS * LANES <= r.end; i += CHAINS * LANES)
        apply(by_tanh, backward, &g, i, CHAINS, LANES);
    for (; i < r.end; i += LANES)
        apply(by_tanh, backward, &g, i, 1, r.end - i);
}

static void forward_range(const void *context, range r, UNUSED void *scratch) {
    const gelu *g = context;
    g->by_tanh ? apply_range(true, false, *g, r) : apply_range(false, false, *g, r);
}

static void backward_range(const void *context, range r, UNUSED void *scratch) {
    const gelu *g = context;
    g->by_tanh ? apply_range(true, true, *g, r) : apply_range(false, true, *g, r);
}

status gelu_forward(bool by_tanh, int64_t size, const float *x, float *y, float *derivatives) {
    return parallel_ranges(size, LINE_FLOATS, 2, forward_range, &(gelu){by_tanh, x, NULL, y, derivatives}, 0);
}

status gelu_backward(bool by_tanh, int64_t size, const float *x, const float *dy, float *dx) {
    return parallel_ranges(size, LINE_FLOATS, 2, backward_range, &(gelu){by_tanh, x, dy, NULL, dx}, 0);
}
