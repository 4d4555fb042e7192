/* The norm and its inverse are doubles, so rows of huge or tiny numbers neither overflow nor vanish. */
#include "api/rows.h"
#include "layers/row_math.h"
#include "runtime/ranges.h"

typedef struct {
    int64_t cols;
    double epsilon, *gains;
    const float *input, *dy; /* `input` is x in the forward pass, and y in the backward pass */
    float *output;
} l2norm;

static void forward_rows(const void *context, range rows, UNUSED void *scratch) {
    const l2norm n = *(const l2norm *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = n.input + row * n.cols;
        double gain = n.gains[row] = 1 / sqrt(row_dot(x, x, n.cols) + n.epsilon);
        for (int64_t j = 0; j < n.cols; j += LANES) {
            wide_vec v = widen(vec_load_first(x + j, n.cols - j));
            vec_store_first(n.output + row * n.cols + j, narrow(v.low * gain, v.high * gain), n.cols - j);
        }
    }
}

static void backward_rows(const void *context, range rows, UNUSED void *scratch) {
    const l2norm n = *(const l2norm *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *y = n.input + row * n.cols, *dy = n.dy + row * n.cols;
        vec projection = vec_splat((float)row_dot(y, dy, n.cols));
        double gain = n.gains[row];
        for (int64_t j = 0; j < n.cols; j += LANES) {
            wide_vec v =
                widen(vec_fma(vec_load_first(y + j, n.cols - j), -projection, vec_load_first(dy + j, n.cols - j)));
            vec_store_first(n.output + row * n.cols + j, narrow(v.low * gain, v.high * gain), n.cols - j);
        }
    }
}

status l2norm_forward(int64_t rows, int64_t cols, double epsilon, const float *x, float *y, double *gains) {
    return parallel_ranges(rows, 1, row_cycles(cols, 1), forward_rows, &(l2norm){cols, epsilon, gains, x, NULL, y}, 0);
}

status l2norm_backward(int64_t rows, int64_t cols, const float *y, double *gains, const float *dy, float *dx) {
    return parallel_ranges(rows, 1, row_cycles(cols, 1), backward_rows, &(l2norm){cols, 0, gains, y, dy, dx}, 0);
}
