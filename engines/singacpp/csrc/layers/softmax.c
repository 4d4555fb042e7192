#include "api/rows.h"
#include "layers/row_math.h"
#include "runtime/ranges.h"

typedef struct {
    int64_t cols;
    const float *input, *dy; /* `input` is x in the forward pass, and y in the backward pass */
    float *output;
} softmax;

static void forward_rows(const void *context, range rows, UNUSED void *scratch) {
    const softmax s = *(const softmax *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = s.input + row * s.cols;
        float *y = s.output + row * s.cols;
        float inverse_sum = (float)(1 / row_exp_sum(x, s.cols, row_max(x, s.cols), y));
        for (int64_t j = 0; j < s.cols; j += LANES)
            vec_store_first(y + j, vec_load_first(y + j, s.cols - j) * inverse_sum, s.cols - j);
    }
}

static void backward_rows(const void *context, range rows, UNUSED void *scratch) {
    const softmax s = *(const softmax *)context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *y = s.input + row * s.cols, *dy = s.dy + row * s.cols;
        float mean = (float)row_dot(y, dy, s.cols);
        for (int64_t j = 0; j < s.cols; j += LANES) {
            vec dx = vec_load_first(y + j, s.cols - j) * (vec_load_first(dy + j, s.cols - j) - mean);
            vec_store_first(s.output + row * s.cols + j, dx, s.cols - j);
        }
    }
}

status softmax_forward(int64_t rows, int64_t cols, const float *x, float *y) {
    return parallel_ranges(rows, 1, row_cycles(cols, 1.5), forward_rows, &(softmax){cols, x, NULL, y}, 0);
}

status softmax_backward(int64_t rows, int64_t cols, const float *y, const float *dy, float *dx) {
    return parallel_ranges(rows, 1, row_cycles(cols, 1), backward_rows, &(softmax){cols, y, dy, dx}, 0);
}
