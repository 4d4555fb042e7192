/* A row is centred twice, so that a large mean costs no precision: first on an estimate of its mean, and then on the
   mean of what remains. Each stage covers a few rows before the next starts, to hide the latency of short sums. */
#include "api/rows.h"
#include "api/tensor.h"
#include "layers/dropout.h"
#include "layers/row_math.h"
#include "runtime/prefetch.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"

enum {
    ROWS = 4,
    CHUNK = 128 * LANES, /* elements that are summed in single precision */
    PART_ROWS = 32,      /* rows of a parameter's gradient that are summed in single precision */
};

typedef struct {
    const layernorm_plan *plan;
    const float *x, *scale, *bias, *dy;
    row_statistics *statistics;
    float *output;
    float *partials; /* for each part of the rows, its partial dscale and then its partial dbias */
    /* The fused residual sum, if any. The forward pass writes branch · mask + other to `residual`, which is x. The
       backward pass adds `other` to the output, and writes output · mask to `residual`. */
    dropout_mask mask;
    const float *branch, *other;
    float *residual;
} layernorm;

typedef struct {
    double first, second;
} two_sums;

INLINE vec normalised(const float *x, int64_t count, row_statistics s) {
    return (vec_load_first(x, count) - s.estimate - s.correction) * s.gain;
}

/* The sums of x - centre, and of its squares. */
INLINE two_sums moments(const float *x, int64_t cols, float centre) {
    two_sums total = {0};
    for (int64_t start = 0; start < cols; start += CHUNK) {
        vec sums[2] = {0}, squares[2] = {0};
        int64_t j = start, end = min64(cols, start + CHUNK);
        for (; j + 2 * LANES <= end; j += 2 * LANES) {
            UNROLL
            for (int k = 0; k < 2; k++) {
                vec d = vec_load(x + j + k * LANES) - centre;
                sums[k] += d, squares[k] = vec_fma(d, d, squares[k]);
            }
        }
        for (; j < end; j += LANES) {
            vec d = vec_load_padded(x + j, end - j, centre) - centre;
            sums[0] += d, squares[0] = vec_fma(d, d, squares[0]);
        }
        total.first += vec_sum(sums[0] + sums[1]), total.second += vec_sum(squares[0] + squares[1]);
    }
    return total;
}

static void forward_rows(const void *context, range rows, void *scratch) {
    const layernorm n = *(const layernorm *)context;
    const layernorm_plan p = *n.plan;
    double inverse_cols = 1.0 / (double)p.cols;
    for (int64_t top = rows.begin; top < rows.end; top += ROWS) {
        int64_t bottom = min64(top + ROWS, rows.end);
        if (n.residual)
            dropout_elements(&n.mask, (range){top * p.cols, bottom * p.cols}, n.branch, n.other, n.residual, scratch);
        for (int64_t i = top; i < bottom; i++)
            n.statistics[i].estimate = p.rms ? 0 : (float)(moments(n.x + i * p.cols, p.cols, 0).first * inverse_cols);
        for (int64_t i = top; i < bottom; i++) {
            two_sums sums = moments(n.x + i * p.cols, p.cols, n.statistics[i].estimate);
            double mean = p.rms ? 0 : sums.first * inverse_cols, variance = sums.second * inverse_cols - mean * mean;
            n.statistics[i].correction = (float)mean;
            n.statistics[i].gain = (float)(1 / sqrt((variance < 0 ? 0 : variance) + p.epsilon));
        }
        for (int64_t i = top; i < bottom; i++) {
            row_statistics s = n.statistics[i];
            for (int64_t j = 0, at = i * p.cols; j < p.cols; j += LANES, at += LANES) {
                vec y = normalised(n.x + at, p.cols - j, s);
                if (n.scale)
                    y *= vec_load_first(n.scale + j, p.cols - j);
                if (n.bias)
                    y += vec_load_first(n.bias + j, p.cols - j);
                stream_store(n.output + at, y, p.cols - j);
            }
        }
    }
}

status layernorm_forward(const layernorm_plan *p, const float *x, const float *scale, const float *bias, float *y,
                         row_statistics *statistics) {
    layernorm n = {p, x, scale, bias, .statistics = statistics, .output = y};
    return parallel_ranges(p->rows, ROWS, row_cycles(p->cols, 0.6), forward_rows, &n, 0);
}

status residual_norm_forward(const layernorm_plan *p, dropout_mask mask, const float *branch, const float *other,
                             float *x, const float *scale, const float *bias, float *y, row_statistics *statistics) {
    layernorm n = {p, x, scale, bias, NULL, statistics, y, NULL, mask, branch, other, x};
    return parallel_ranges(p->rows, ROWS, row_cycles(p->cols, 1.5), forward_rows, &n, dropout_scratch_bytes());
}

INLINE vec scaled(const layernorm *n, vec dy, int64_t col, int64_t count) {
    return n->scale ? dy * vec_load_first(n->scale + col, count) : dy;
}

/* Adds a row to the parameters' gradients. Returns the sums of g and of g · the normalised x, where g = dy · scale. */
INLINE two_sums add_row(const layernorm *n, int64_t row, int64_t cols, float *dscale, float *dbias) {
    row_statistics s = n->statistics[row];
    two_sums total = {0};
    for (int64_t start = 0; start < cols; start += CHUNK) {
        vec sum = vec_zero(), projection = vec_zero();
        for (int64_t j = start, end = min64(cols, start + CHUNK); j < end; j += LANES) {
            vec dy = stream_load(n->dy + row * cols + j, end - j);
            prefetch_stream(n->x + row * cols + j);
            vec product = dy * normalised(n->x + row * cols + j, end - j, s);
            vec_store(dscale + j, vec_load(dscale + j) + product);
            vec_store(dbias + j, vec_load(dbias + j) + dy);
            sum += scaled(n, dy, j, end - j), projection += scaled(n, product, j, end - j);
        }
        total.first += vec_sum(sum), total.second += vec_sum(projection);
    }
    return total;
}

static void backward_parts(const void *context, range parts, void *scratch) {
    const layernorm n = *(const layernorm *)context;
    const layernorm_plan p = *n.plan;
    int64_t stride = round_up(p.cols, LINE_FLOATS), end = min64(p.rows, parts.end * PART_ROWS);
    double inverse_cols = 1.0 / (double)p.cols;
    for (int64_t top = parts.begin * PART_ROWS; top < end; top += ROWS) {
        float *dscale = n.partials + top / PART_ROWS * 2 * stride;
        if (top % PART_ROWS == 0)
            memset(dscale, 0, 2 * stride * sizeof(float));
        int64_t bottom = min64(top + ROWS, end);
        two_sums sums[ROWS];
        for (int64_t i = top; i < bottom; i++)
            sums[i - top] = add_row(&n, i, p.cols, dscale, dscale + stride);
        for (int64_t i = top; n.output && i < bottom; i++) {
            row_statistics s = n.statistics[i];
            float mean = p.rms ? 0 : (float)(sums[i - top].first * inverse_cols);
            vec projection = vec_splat((float)(sums[i - top].second * inverse_cols));
            for (int64_t j = 0, at = i * p.cols; j < p.cols; j += LANES, at += LANES) {
                vec g = scaled(&n, vec_load_first(n.dy + at, p.cols - j), j, p.cols - j);
                vec dx = vec_fma(normalised(n.x + at, p.cols - j, s), -projection, g - mean) * s.gain;
                if (n.other)
                    dx += stream_load(n.other + at, p.cols - j);
                stream_store(n.output + at, dx, p.cols - j);
            }
        }
        if (n.residual)
            dropout_elements(&n.mask, (range){top * p.cols, bottom * p.cols}, n.output, NULL, n.residual, scratch);
    }
}

status residual_norm_backward(const layernorm_plan *p, dropout_mask mask, const float *x, const float *scale,
                              row_statistics *statistics, const float *dy, const float *dskip, float *dx,
                              float *dbranch, float *dscale, float *dbias) {
    int64_t parts = ceil_div(p->rows, PART_ROWS), stride = round_up(p->cols, LINE_FLOATS);
    float *partials = workspace_acquire(sizeof(float) * parts * 2 * stride);
    layernorm n = {p, x, scale, NULL, dy, statistics, dx, partials, mask, NULL, dskip, dbranch};
    bool failed =
        !n.partials ||
        parallel_ranges(parts, 1, PART_ROWS * row_cycles(p->cols, 1), backward_parts, &n, dropout_scratch_bytes()) ||
        (dscale && reduce_columns(REDUCE_SUM, parts, p->cols, n.partials, 2 * stride, dscale)) ||
        (dbias && reduce_columns(REDUCE_SUM, parts, p->cols, n.partials + stride, 2 * stride, dbias));
    workspace_release(n.partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

status layernorm_backward(const layernorm_plan *p, const float *x, const float *scale, row_statistics *statistics,
                          const float *dy, float *dx, float *dscale, float *dbias) {
    return residual_norm_backward(p, (dropout_mask){0}, x, scale, statistics, dy, NULL, dx, NULL, dscale, dbias);
}
