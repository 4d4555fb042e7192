/* Depthwise convolution: each channel has its own filter, so vectors run along the channels and there is no matrix
   product. Packed weights are [tap][channel, padded to whole vectors]. */
#include "convolution/algorithm.h"
#include "runtime/ranges.h"
#include "runtime/transpose.h"
#include "runtime/workspace.h"

enum { PIXELS_AT_ONCE = 8, MAX_PARTIAL_ROWS = 512 };

static int64_t packed_floats(const conv_shape *s, UNUSED conv_algorithm algorithm) {
    return kernel_taps(s) * round_up(s->channels, LANES);
}

static status pack(const conv_shape *s, conv_algorithm algorithm, const float *weights, float *packed) {
    memset(packed, 0, sizeof(float) * packed_floats(s, algorithm));
    transpose_block(s->channels, kernel_taps(s), weights, kernel_taps(s), packed, round_up(s->channels, LANES));
    return STATUS_OK;
}

static int threads_for_pass(const conv_shape *s) {
    return threads_for(2.0 * output_pixels(s) * packed_floats(s, CONV_DEPTHWISE) / LANES);
}

/* The terms of one result along one axis: `count` pairs of a source position and a tap, both evenly spaced. */
typedef struct {
    int64_t count, source, source_step, tap, tap_step;
} terms;

static terms forward_terms(const conv_axis *a, int64_t output) {
    range taps = taps_inside(a, output);
    return (terms){taps.end - taps.begin, window_start(a, output) + taps.begin * a->dilation, a->dilation, taps.begin,
                   1};
}

static terms backward_terms(const conv_axis *a, int64_t input) {
    terms t = {0};
    for (int64_t tap = 0; tap < a->kernel; tap++) {
        int64_t distance = input + a->pad - tap * a->dilation, output = distance / a->stride;
        if (distance < 0 || distance % a->stride != 0 || output >= a->output)
            continue;
        if (t.count == 0)
            t.source = output, t.tap = tap;
        if (t.count++ == 1)
            t.source_step = output - t.source, t.tap_step = tap - t.tap;
    }
    return t;
}

/* The forward pass or the input gradient: both are sums of terms. */
typedef struct {
    const conv_shape *shape;
    bool backward;
    const float *source, *packed;
    gemm_output result;
    int64_t parts;
    int64_t source_rows, source_cols, rows, cols; /* of one image */
    int64_t period, advance; /* results `period` columns apart use the same taps, on sources `advance` columns apart */
    int64_t prefetch_ratio;  /* floats to prefetch for each one computed */
} stencil;

/* Computes one vector of channels for a constant number of results, `period` columns apart. */
INLINE void sum_terms(int pixels, const stencil *job, const float *image, terms down, terms across, int64_t pixel,
                      int64_t channel, int64_t count) {
    int64_t channels = job->shape->channels, width = round_up(channels, LANES), advance = job->advance * channels;
    gemm_output out = suboutput(job->result, pixel, channel);
    vec sum[PIXELS_AT_ONCE], bias = out.bias ? vec_load_first(out.bias, count) : vec_zero();
    UNROLL
    for (int p = 0; p < pixels; p++)
        sum[p] = bias;
    for (int64_t i = 0; i < down.count; i++) {
        int64_t source = ((down.source + i * down.source_step) * job->source_cols + across.source) * channels + channel;
        int64_t tap = ((down.tap + i * down.tap_step) * job->shape->cols.kernel + across.tap) * width + channel;
        for (int64_t j = 0; j < across.count;
             j++, source += across.source_step * channels, tap += across.tap_step * width) {
            vec weight = vec_load(job->packed + tap);
            UNROLL
            for (int p = 0; p < pixels; p++)
                sum[p] = vec_fma(vec_load_first(image + source + p * advance, count), weight, sum[p]);
        }
    }
    UNROLL
    for (int p = 0; p < pixels; p++)
        store_output(&out, p * job->period * channels, sum[p], count);
}

INLINE void sum_channels(int pixels, const stencil *job, const float *image, terms down, terms across, int64_t pixel,
                         const float **ahead) {
    int64_t channel = 0, channels = job->shape->channels;
    for (; channel + LANES <= channels; channel += LANES) {
        const float *end = *ahead + pixels * LANES * job->prefetch_ratio;
        for (const float *line = *ahead; line < end; line += LINE_FLOATS)
            __builtin_prefetch(line, 0, 2);
        *ahead = end;
        sum_terms(pixels, job, image, down, across, pixel, channel, LANES);
    }
    if (channel < channels)
        sum_terms(pixels, job, image, down, across, pixel, channel, (channels - channel) % LANES);
}

static void stencil_rows(const void *context, int64_t part, void *scratch) {
    const stencil job = *(const stencil *)context;
    const conv_shape *s = job.shape;
    terms (*terms_of)(const conv_axis *, int64_t) = job.backward ? backward_terms : forward_terms;
    terms *across = scratch;
    /* For each column, how many results from there on, `period` apart, use the same taps. */
    int64_t *same_taps = (int64_t *)(across + job.cols);
    for (int64_t col = job.cols - 1; col >= 0; col--) {
        across[col] = terms_of(&s->cols, col);
        int64_t next = col + job.period;
        bool same = next < job.cols && across[next].count == across[col].count && across[next].tap == across[col].tap;
        same_taps[col] = same ? same_taps[next] + 1 : 1;
    }
    range rows = split_range(s->batch * job.rows, 1, job.parts, part);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *image = job.source + row / job.rows * job.source_rows * job.source_cols * s->channels;
        terms down = terms_of(&s->rows, row % job.rows);
        /* The hardware prefetcher cannot follow this order, so prefetch the next row of the larger image. */
        const float *ahead =
            job.backward ? job.result.data + (row + 1) * job.cols * s->channels
                         : image + (down.source + down.count * down.source_step) * job.source_cols * s->channels;
        for (int64_t phase = 0; phase < min64(job.period, job.cols); phase++)
            for (int64_t col = phase, done; col < job.cols; col += done * job.period) {
                if (same_taps[col] >= PIXELS_AT_ONCE)
                    sum_channels(done = PIXELS_AT_ONCE, &job, image, down, across[col], row * job.cols + col, &ahead);
                else if (same_taps[col] >= 4)
                    sum_channels(done = 4, &job, image, down, across[col], row * job.cols + col, &ahead);
                else
                    sum_channels(done = 1, &job, image, down, across[col], row * job.cols + col, &ahead);
            }
    }
}

static status run_stencil(stencil job) {
    int threads = threads_for_pass(job.shape);
    job.parts = balanced_parts(threads, job.shape->batch * job.rows, 1, 256);
    return parallel_for(threads, job.parts, stencil_rows, &job, (sizeof(terms) + sizeof(int64_t)) * job.cols);
}

static status forward(const conv_shape *s, conv_algorithm algorithm, const float *x, const float *weights, bool packed,
                      gemm_output y) {
    if (!packed)
        return pack_and_forward(s, algorithm, x, weights, y);
    return run_stencil((stencil){s, false, x, weights, y, .source_rows = s->rows.input, .source_cols = s->cols.input,
                                 .rows = s->rows.output, .cols = s->cols.output, .period = 1, .advance = s->cols.stride,
                                 .prefetch_ratio = min64(s->rows.stride, 2) * min64(s->cols.stride, 2)});
}

static status input_gradient(const conv_shape *s, conv_algorithm algorithm, const float *dy, const float *weights,
                             float *dx) {
    float *packed = workspace_acquire(sizeof(float) * packed_floats(s, algorithm));
    status result = packed ? pack(s, algorithm, weights, packed) : STATUS_NO_MEMORY;
    if (result == STATUS_OK)
        result = run_stencil((stencil){s,
                                       true,
                                       dy,
                                       packed,
                                       {.data = dx, .stride = s->channels},
                                       .source_rows = s->rows.output,
                                       .source_cols = s->cols.output,
                                       .rows = s->rows.input,
                                       .cols = s->cols.input,
                                       .period = s->cols.stride,
                                       .advance = 1,
                                       .prefetch_ratio = 1});
    workspace_release(packed);
    return result;
}

typedef struct {
    const conv_shape *shape;
    const float *x, *dy;
    float *partials;
    int64_t partial_count;
} gradient;

/* The sum of x[i * x_step] * dy[i * dy_step] over i < length, for `count` channels. */
INLINE vec dot(const float *x, int64_t x_step, const float *dy, int64_t dy_step, int64_t length, int64_t count) {
    vec sum[4] = {0};
    for (; length >= 4; length -= 4) {
        UNROLL
        for (int i = 0; i < 4; i++, x += x_step, dy += dy_step)
            sum[i] = vec_fma(vec_load_first(x, count), vec_load_first(dy, count), sum[i]);
    }
    for (; length > 0; length--, x += x_step, dy += dy_step)
        sum[0] = vec_fma(vec_load_first(x, count), vec_load_first(dy, count), sum[0]);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

static void sum_partial(const void *context, int64_t partial, UNUSED void *scratch) {
    const gradient *job = context;
    const conv_shape s = *job->shape;
    int64_t channels = s.channels, width = round_up(channels, LANES), x_step = s.cols.stride * channels;
    float *sums = job->partials + partial * kernel_taps(&s) * width;
    memset(sums, 0, sizeof(float) * kernel_taps(&s) * width);
    range rows = split_range(s.batch * s.rows.output, 1, job->partial_count, partial);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        terms down = forward_terms(&s.rows, row % s.rows.output);
        for (int64_t j = 0; j < s.cols.kernel; j++) {
            int64_t start = j * s.cols.dilation - s.cols.pad;
            range cols = steps_inside(start, s.cols.stride, s.cols.output, s.cols.input);
            int64_t length = cols.end - cols.begin;
            for (int64_t c = 0; length > 0 && c < channels; c += LANES)
                for (int64_t i = 0; i < down.count; i++) {
                    int64_t input_row = row / s.rows.output * s.rows.input + down.source + i * down.source_step;
                    const float *x =
                        job->x + (input_row * s.cols.input + start + cols.begin * s.cols.stride) * channels + c;
                    const float *dy = job->dy + (row * s.cols.output + cols.begin) * channels + c;
                    *(vec *)(sums + ((down.tap + i) * s.cols.kernel + j) * width + c) +=
                        c + LANES <= channels ? dot(x, x_step, dy, channels, length, LANES)
                                              : dot(x, x_step, dy, channels, length, (channels - c) % LANES);
                }
        }
    }
}

static status weight_gradient(const conv_shape *s, conv_algorithm algorithm, const float *x, const float *dy,
                              float *dweights) {
    int threads = threads_for_pass(s);
    int64_t count = balanced_parts(threads, s->batch * s->rows.output, 1, MAX_PARTIAL_ROWS);
    gradient job = {s, x, dy, workspace_acquire(sizeof(float) * count * packed_floats(s, algorithm)), count};
    status result = job.partials ? parallel_for(threads, count, sum_partial, &job, 0) : STATUS_NO_MEMORY;
    /* The partial gradients have the layout of an ordinary convolution with a single input channel. */
    conv_shape single = *s;
    single.channels = single.groups = 1;
    if (result == STATUS_OK)
        result = sum_partial_gradients(&single, job.partials, count, dweights);
    workspace_release(job.partials);
    return result;
}

const conv_passes depthwise_passes = {packed_floats, pack, forward, input_gradient, weight_gradient};
