/* What the convolution algorithms implement and share. */
#pragma once
#include "api/convolution.h"
#include "gemm/gemm.h"

/* The passes of api/convolution.h. An output is a matrix with a row for each pixel. */
typedef struct {
    int64_t (*packed_floats)(const conv_shape *, conv_algorithm);
    status (*pack)(const conv_shape *, conv_algorithm, const float *weights, float *packed);
    status (*forward)(const conv_shape *, conv_algorithm, const float *x, const float *weights, bool packed,
                      gemm_output y);
    status (*input_gradient)(const conv_shape *, conv_algorithm, const float *dy, const float *weights, float *dx);
    status (*weight_gradient)(const conv_shape *, conv_algorithm, const float *x, const float *dy, float *dweights);
} conv_passes;

/* Packs plain weights into a workspace, and runs the algorithm's forward pass on them. */
status pack_and_forward(const conv_shape *, conv_algorithm, const float *x, const float *weights, gemm_output y);

extern const conv_passes direct_passes, depthwise_passes, winograd_passes;

INLINE int64_t group_channels(const conv_shape *s) { return s->channels / s->groups; }
INLINE int64_t group_filters(const conv_shape *s) { return s->filters / s->groups; }
INLINE int64_t kernel_taps(const conv_shape *s) { return s->rows.kernel * s->cols.kernel; }
INLINE int64_t output_pixels(const conv_shape *s) { return s->batch * s->rows.output * s->cols.output; }

/* The input under tap 0 of an output. It may lie in the padding. */
INLINE int64_t window_start(const conv_axis *a, int64_t output) { return output * a->stride - a->pad; }

/* The range of i in [0, count) for which start + i * step lies in [0, size). */
INLINE range steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    if (start >= 0 && start + (count - 1) * step < size)
        return (range){0, count};
    if (step == 1)
        return (range){clamp64(-start, 0, count), clamp64(size - start, 0, count)};
    return (range){clamp64(ceil_div(-start, step), 0, count), clamp64(ceil_div(size - start, step), 0, count)};
}

/* The taps of an output that read the image and not the padding. */
INLINE range taps_inside(const conv_axis *a, int64_t output) {
    return steps_inside(window_start(a, output), a->dilation, a->kernel, a->input);
}

/* A weight gradient is a sum over pixels. Tasks sum separate ranges of the pixels into *partial* gradients, each laid
   out as [group][tap][channel of the group][filter of the group, padded to whole vectors]. */
INLINE int64_t partial_gradient_floats(const conv_shape *s) {
    return s->channels * kernel_taps(s) * round_up(group_filters(s), LANES);
}

/* Adds up `count` consecutive partial gradients in order, and stores the sum in the layout of the weights. */
status sum_partial_gradients(const conv_shape *s, const float *partials, int64_t count, float *dweights);

/* The number of partial gradients for `count` pixels or tiles, when the weights are already cut into `pieces`. Each
   costs a pass over the weights. So there are only enough to give each thread a few tasks, and for none to cover more
   than `largest` items. */
INLINE int64_t partial_gradient_count(int threads, int64_t pieces, int64_t count, int64_t smallest, int64_t largest) {
    int64_t partials =
        max64(ceil_div(count, largest), threads == 1 ? 1 : min64(ceil_div(4 * threads, pieces), count / smallest));
    /* Small tasks are still better than idle threads. */
    partials = max64(partials, min64(ceil_div(threads, pieces), count / (smallest / 8)));
    for (int64_t even = partials; even < 2 * partials + 1 && even <= count; even++)
        if (even * pieces % threads == 0)
            return even;
    return partials;
}
