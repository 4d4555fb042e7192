#include "api/activation.h"
#include "runtime/ranges.h"
#include "runtime/vector_math.h"

typedef struct {
    activation_mode mode;
    float slope;
    const float *input, *dy; /* `input` is x in the forward pass, and y in the backward pass */
    float *output;
} activation;

static void forward_range(const void *context, range r, UNUSED void *scratch) {
    const activation a = *(const activation *)context;
    for (int64_t i = r.begin; i < r.end; i += LANES) {
        vec x = vec_load_first(a.input + i, r.end - i);
        vec y = a.mode == ACTIVATION_RELU      ? vec_rectify(x, x, a.slope)
                : a.mode == ACTIVATION_SIGMOID ? vec_sigmoid(x)
                                               : vec_tanh(x);
        vec_store_first(a.output + i, y, r.end - i);
    }
}

static void backward_range(const void *context, range r, UNUSED void *scratch) {
    const activation a = *(const activation *)context;
    for (int64_t i = r.begin; i < r.end; i += LANES) {
        vec y = vec_load_first(a.input + i, r.end - i), dy = vec_load_first(a.dy + i, r.end - i);
        vec dx = a.mode == ACTIVATION_RELU      ? vec_rectify(y, dy, a.slope)
                 : a.mode == ACTIVATION_SIGMOID ? dy * y * (1 - y)
                                                : dy * vec_fma(-y, y, vec_splat(1));
        vec_store_first(a.output + i, dx, r.end - i);
    }
}

status activation_forward(activation_mode mode, float slope, int64_t size, const float *x, float *y) {
    activation a = {mode, slope, x, NULL, y};
    return parallel_ranges(size, LINE_FLOATS, mode == ACTIVATION_RELU ? 0.4 : 1.2, forward_range, &a, 0);
}

status activation_backward(activation_mode mode, float slope, int64_t size, const float *y, const float *dy,
                           float *dx) {
    activation a = {mode, slope, y, dy, dx};
    return parallel_ranges(size, LINE_FLOATS, 0.5, backward_range, &a, 0);
}
