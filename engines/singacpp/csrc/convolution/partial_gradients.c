/* The last step of every weight gradient: adding up the tasks' partial gradients. */
#include "convolution/algorithm.h"
#include "runtime/parallel.h"
#include "runtime/transpose.h"

typedef struct {
    const conv_shape *shape;
    const float *partials;
    int64_t count, parts; /* how many partial gradients there are, and how many tasks each group's channels make */
    float *dweights;
} summation;

static void sum_channels(const void *context, int64_t task, void *scratch) {
    const summation *job = context;
    const conv_shape *s = job->shape;
    int64_t group = task / job->parts, channels = group_channels(s), filters = group_filters(s), taps = kernel_taps(s);
    int64_t width = round_up(filters, LANES), partial_floats = partial_gradient_floats(s), count = job->count;
    range own = split_range(channels, 1, job->parts, task % job->parts);
    int64_t rows = (own.end - own.begin) * taps, stride = unaliased_stride(width);
    float *sums = scratch; /* a row for each channel and tap */

    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t channel = own.begin; channel < own.end; channel++) {
            const float *source = job->partials + ((group * taps + tap) * channels + channel) * width;
            float *target = sums + ((channel - own.begin) * taps + tap) * stride;
            for (int64_t f = 0; f < width; f += LANES) {
                vec sum = vec_load(source + f);
                for (int64_t partial = 1; partial < count; partial++)
                    sum += vec_load(source + partial * partial_floats + f);
                vec_store(target + f, sum);
            }
        }
    for (int64_t f = 0; f < filters; f += LANES)
        transpose_block(rows, min64(LANES, filters - f), sums + f, stride,
                        job->dweights + ((group * filters + f) * channels + own.begin) * taps, channels * taps);
}

status sum_partial_gradients(const conv_shape *s, const float *partials, int64_t count, float *dweights) {
    int threads = threads_for((4.0 * count + 16) * partial_gradient_floats(s) / LANES);
    int64_t channels = group_channels(s), taps = kernel_taps(s);
    int64_t parts = balanced_parts(ceil_div(threads, s->groups), channels, ceil_div(LANES, taps), ceil_div(144, taps));
    summation job = {s, partials, count, parts, dweights};
    size_t scratch = sizeof(float) * ceil_div(channels, parts) * taps * unaliased_stride(group_filters(s));
    return parallel_for(threads, s->groups * parts, sum_channels, &job, scratch);
}
