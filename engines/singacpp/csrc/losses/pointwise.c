#include "api/losses.h"
#include "layers/row_math.h"
#include "runtime/ranges.h"

typedef struct {
    pointwise_loss loss;
    int64_t cols;
    const float *x, *target;
    const int32_t *keep;
    float scale;
    float *output;
} pass;

/* log(1 + e) for e from 0 to 1. */
INLINE dvec log_one_plus(dvec e) { return dvec_log_ratio(e / (e + 2)); }

static double sigmoid_cross_entropy(const float *scores, const float *targets, int64_t cols) {
    wide_vec sum = {0};
    for (int64_t j = 0; j < cols; j += LANES) {
        vec x = vec_load_first(scores + j, cols - j), t = vec_load_first(targets + j, cols - j);
        /* max(x, 0) - x·t as one product, so that it is 0 for an infinite score that agrees with its target. */
        vec miss = vec_where(x > 0, vec_splat(1)) - t;
        wide_add_product(&sum, vec_where(miss != 0, x), miss);
        wide_add(&sum, vec_where(vec_first_lanes(cols - j), in_double(log_one_plus, vec_exp_negative(-vec_abs(x)))));
    }
    return wide_total(sum) / (double)cols;
}

static double squared_error(const float *x, const float *target, int64_t cols) {
    wide_vec sum = {0};
    for (int64_t j = 0; j < cols; j += LANES) {
        vec error = vec_load_first(x + j, cols - j) - vec_load_first(target + j, cols - j);
        wide_add_product(&sum, error, error);
    }
    return wide_total(sum) / 2;
}

static void forward_rows(const void *context, range rows, UNUSED void *scratch) {
    const pass *p = context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = p->x + row * p->cols, *target = p->target + row * p->cols;
        p->output[row] = p->keep && !p->keep[row]        ? 0
                         : p->loss == LOSS_SQUARED_ERROR ? (float)squared_error(x, target, p->cols)
                                                         : (float)sigmoid_cross_entropy(x, target, p->cols);
    }
}

static void backward_rows(const void *context, range rows, UNUSED void *scratch) {
    const pass p = *(const pass *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t start = row * p.cols, end = start + p.cols;
        if (p.keep && !p.keep[row]) {
            memset(p.output + start, 0, p.cols * sizeof(float));
            continue;
        }
        for (int64_t i = start; i < end; i += LANES) {
            vec x = vec_load_first(p.x + i, end - i), prediction = p.loss == LOSS_SQUARED_ERROR ? x : vec_sigmoid(x);
            vec_store_first(p.output + i, (prediction - vec_load_first(p.target + i, end - i)) * p.scale, end - i);
        }
    }
}

status pointwise_loss_forward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                              const int32_t *keep, float *losses) {
    pass p = {loss, cols, x, target, keep, 0, losses};
    return parallel_ranges(rows, 1, row_cycles(cols, loss == LOSS_SQUARED_ERROR ? 0.5 : 4), forward_rows, &p, 0);
}

status pointwise_loss_backward(pointwise_loss loss, int64_t rows, int64_t cols, const float *x, const float *target,
                               const int32_t *keep, float scale, float *dx) {
    pass p = {loss, cols, x, target, keep, scale, dx};
    return parallel_ranges(rows, 1, row_cycles(cols, 1), backward_rows, &p, 0);
}
