#include "api/dense.h"

#include "api/activation.h"
#include "gemm/gemm.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

status matmul(precision p, int64_t rows, int64_t cols, int64_t depth, const float *a, bool transpose_a, const float *b,
              bool transpose_b, const float *bias, bool relu, float *c) {
    return gemm(p, rows, cols, depth, transpose_a ? transposed(row_major(a, rows)) : row_major(a, depth),
                transpose_b ? transposed(row_major(b, depth)) : row_major(b, cols),
                (gemm_output){.data = c, .stride = cols, .bias = bias, .relu = relu});
}

enum { ROWS_AT_ONCE = 8, MAX_ROWS_PER_SUM = 4096 };

typedef struct {
    int64_t rows, cols, parts;
    const float *dy, *saved; /* as in dense_backward */
    bool relu;
    float *dz, *dbias;
    float *partials; /* a row of column sums for each part */
} epilogue_gradient;

/* Takes `count` columns of some rows of dy back through the activation, from `offset` on. Returns the column sums. */
INLINE vec mask_and_sum(const epilogue_gradient *e, int64_t offset, int64_t rows, int64_t count) {
    vec sum = vec_zero();
    for (int64_t i = 0; i < rows; i++, offset += e->cols) {
        vec gradient = vec_load_first(e->dy + offset, count);
        if (e->saved) {
            vec saved = vec_load_first(e->saved + offset, count);
            gradient = e->relu ? vec_select(saved <= 0, vec_zero(), gradient) : gradient * saved;
            vec_store_first(e->dz + offset, gradient, count);
        }
        sum += gradient;
    }
    return sum;
}

static void mask_and_sum_part(const void *context, int64_t part, void *scratch) {
    const epilogue_gradient e = *(const epilogue_gradient *)context;
    range rows = split_range(e.rows, 1, e.parts, part);
    vec *sums = scratch;
    size_t bytes = sizeof(float) * round_up(e.cols, LANES);
    memset(sums, 0, bytes);
    for (int64_t i = rows.begin; i < rows.end; i += ROWS_AT_ONCE)
        for (int64_t j = 0; j < e.cols; j += LANES)
            sums[j / LANES] += mask_and_sum(&e, i * e.cols + j, min64(ROWS_AT_ONCE, rows.end - i), e.cols - j);
    memcpy((char *)e.partials + part * bytes, sums, bytes);
}

static void sum_parts(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const epilogue_gradient *e = context;
    for (int64_t j = 0; j < e->cols; j += LANES) {
        vec sum = vec_zero();
        for (int64_t part = 0; part < e->parts; part++)
            sum += vec_load(e->partials + part * round_up(e->cols, LANES) + j);
        vec_store_first(e->dbias + j, sum, e->cols - j);
    }
}

static status epilogue_backward(int64_t rows, int64_t cols, const float *dy, const float *saved, bool relu, float *dz,
                                float *dbias) {
    int threads = threads_for(4.0 * rows * ceil_div(cols, LANES));
    int64_t parts = balanced_parts(threads, rows, ROWS_AT_ONCE, MAX_ROWS_PER_SUM);
    size_t row_bytes = sizeof(float) * round_up(cols, LANES);
    epilogue_gradient e = {rows, cols, parts, dy, saved, relu, dz, dbias, workspace_acquire(parts * row_bytes)};
    status result = e.partials ? parallel_for(threads, parts, mask_and_sum_part, &e, row_bytes) : STATUS_NO_MEMORY;
    if (result == STATUS_OK && dbias)
        result = run_serially(sum_parts, &e);
    workspace_release(e.partials);
    return result;
}

status bias_relu_backward(int64_t rows, int64_t cols, const float *dy, const float *y, float *dz, float *dbias) {
    return epilogue_backward(rows, cols, dy, y, true, dz, dbias);
}

status dense_forward(const dense_plan *p, const float *x, const float *weights, const float *bias, float *y,
                     float *derivatives) {
    status result = matmul(p->precision, p->rows, p->outputs, p->inputs, x, false, weights, p->transposed, bias,
                           p->activation == DENSE_RELU, y);
    if (!result && p->activation >= DENSE_GELU)
        result = gelu_forward(p->activation == DENSE_TANH_GELU, p->rows * p->outputs, y, y, derivatives);
    return result;
}

status dense_backward(const dense_plan *p, const float *x, const float *weights, const float *saved, const float *dy,
                      float *dx, float *dweights, float *dbias) {
    float *masked = saved ? workspace_acquire(sizeof(float) * p->rows * p->outputs) : NULL;
    status result = saved && !masked ? STATUS_NO_MEMORY : STATUS_OK;
    if (!result && (saved || dbias))
        result = epilogue_backward(p->rows, p->outputs, dy, saved, p->activation == DENSE_RELU, masked, dbias);
    const float *dz = saved ? masked : dy;
    if (!result && dx)
        result =
            matmul(p->precision, p->rows, p->inputs, p->outputs, dz, false, weights, !p->transposed, NULL, false, dx);
    if (!result && dweights)
        result = p->transposed
                     ? matmul(p->precision, p->outputs, p->inputs, p->rows, dz, true, x, false, NULL, false, dweights)
                     : matmul(p->precision, p->inputs, p->outputs, p->rows, x, true, dz, false, NULL, false, dweights);
    workspace_release(masked);
    return result;
}
