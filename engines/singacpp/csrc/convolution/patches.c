/* Moving between images and patches. */
#include "convolution/direct.h"
#include "runtime/transpose.h"

/* copy_run and zero_run write whole vectors, so the runs of a patch must be written in ascending order. */
INLINE void copy_run(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_load(from + i));
    if (i < count)
        vec_store(to + i, vec_load_first(from + i, count - i));
}

INLINE void zero_run(float *to, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(to + i, vec_zero());
}

INLINE void add_run(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_first(to + i, vec_load_first(to + i, count - i) + vec_load_first(from + i, count - i), count - i);
}

/* Whether the taps of a kernel row are contiguous. Copying them as one run makes layers with few channels fast. */
INLINE bool taps_are_contiguous(const conv_shape *s, int64_t channels) {
    return s->cols.dilation * s->channels == channels;
}

/* Copies the taps of one kernel row into the patches of some output columns, clipping each to the input row. */
INLINE void gather_clipped(const conv_shape *s, const float *row, int64_t channels, range cols, float *patch,
                           int64_t stride) {
    const conv_axis a = s->cols;
    for (int64_t col = cols.begin; col < cols.end; col++, patch += stride) {
        range inside = taps_inside(&a, col);
        int64_t together = taps_are_contiguous(s, channels) ? inside.end - inside.begin : 1;
        zero_run(patch, inside.begin * channels);
        for (int64_t j = inside.begin; j < inside.end; j += together)
            copy_run(patch + j * channels, row + (window_start(&a, col) + j * a.dilation) * s->channels,
                     together * channels);
        zero_run(patch + inside.end * channels, (a.kernel - inside.end) * channels);
    }
}

/* Copies `count` runs of `length` floats. Short runs go a vector of each at a time, so the inner loop has no branch. */
static void copy_runs(int64_t count, int64_t length, const float *from, int64_t from_step, float *to, int64_t to_step) {
    if (length > 4 * LANES) {
        for (int64_t n = 0; n < count; n++)
            copy_run(to + n * to_step, from + n * from_step, length);
        return;
    }
    for (int64_t i = 0; i < length; i += LANES)
        for (int64_t n = 0; n < count; n++)
            vec_store(to + n * to_step + i, vec_load_first(from + n * from_step + i, length - i));
}

/* Gathers the patches of some columns of one output row. For the columns in `interior`, each kernel row is one
   contiguous run with no padding. */
static void gather_row(const conv_shape *s, const float *image, int64_t channels, int64_t row, range cols,
                       range interior, float *patches, int64_t stride) {
    int64_t run = s->cols.kernel * channels;
    range inside = taps_inside(&s->rows, row);
    interior.begin = clamp64(interior.begin, cols.begin, cols.end),
    interior.end = clamp64(interior.end, interior.begin, cols.end);
    for (int64_t i = 0; i < s->rows.kernel; i++, patches += run) {
        if (i < inside.begin || i >= inside.end) {
            for (int64_t n = 0; n < cols.end - cols.begin; n++)
                zero_run(patches + n * stride, run);
            continue;
        }
        const float *source =
            image + (window_start(&s->rows, row) + i * s->rows.dilation) * s->cols.input * s->channels;
        gather_clipped(s, source, channels, (range){cols.begin, interior.begin}, patches, stride);
        copy_runs(interior.end - interior.begin, run, source + window_start(&s->cols, interior.begin) * s->channels,
                  s->cols.stride * s->channels, patches + (interior.begin - cols.begin) * stride, stride);
        gather_clipped(s, source, channels, (range){interior.end, cols.end},
                       patches + (interior.end - cols.begin) * stride, stride);
    }
}

/* The columns of an output row that lie in `pixels`. Rows and pixels are numbered across the whole batch. */
INLINE range columns_in_row(const conv_shape *s, range pixels, int64_t row) {
    int64_t first = row * s->cols.output;
    return (range){max64(0, pixels.begin - first), min64(s->cols.output, pixels.end - first)};
}

void gather_patches(const conv_shape *s, const float *x, int64_t channels, range pixels, float *patches,
                    int64_t stride) {
    const conv_axis *a = &s->cols;
    range interior = {0, 0};
    if (a->kernel == 1 || taps_are_contiguous(s, channels))
        interior = steps_inside(-a->pad, a->stride, a->output, a->input - a->kernel + 1);
    for (int64_t row = pixels.begin / s->cols.output; row * s->cols.output < pixels.end; row++) {
        range cols = columns_in_row(s, pixels, row);
        const float *image = x + row / s->rows.output * s->rows.input * s->cols.input * s->channels;
        gather_row(s, image, channels, row % s->rows.output, cols, interior, patches, stride);
        patches += (cols.end - cols.begin) * stride;
    }
}

/* The end of the input pixels that are read by the output rows that start before `pixel`. */
static int64_t input_frontier(const conv_shape *s, int64_t pixel) {
    const conv_axis *a = &s->rows;
    int64_t row = ceil_div(pixel, s->cols.output), image = row / a->output, within = row % a->output;
    int64_t reach = within ? clamp64(window_start(a, within - 1) + (a->kernel - 1) * a->dilation + 1, 0, a->input) : 0;
    return (image * a->input + reach) * s->cols.input;
}

lookahead patches_ahead(const conv_shape *s, const float *x, range pixels) {
    int64_t first = input_frontier(s, pixels.begin);
    return floats_ahead(x + first * s->channels, (input_frontier(s, pixels.end) - first) * s->channels);
}

/* Adds one kernel row of the patches of some output columns into a row of dx. */
static void scatter_row(const conv_shape *shape, const float *patch, int64_t stride, int64_t channels, range cols,
                        float *row) {
    const conv_shape s = *shape;
    for (int64_t col = cols.begin; col < cols.end; col++, patch += stride) {
        range inside = taps_inside(&s.cols, col);
        int64_t together = taps_are_contiguous(&s, channels) ? inside.end - inside.begin : 1;
        for (int64_t j = inside.begin; j < inside.end; j += together)
            add_run(row + (window_start(&s.cols, col) + j * s.cols.dilation) * s.channels, patch + j * channels,
                    together * channels);
    }
}

void scatter_patches(const conv_shape *s, const float *patches, int64_t stride, int64_t channels, range pixels,
                     range input_rows, float *dx) {
    for (int64_t row = pixels.begin / s->cols.output; row * s->cols.output < pixels.end; row++) {
        range cols = columns_in_row(s, pixels, row), inside = taps_inside(&s->rows, row % s->rows.output);
        int64_t top = row / s->rows.output * s->rows.input + window_start(&s->rows, row % s->rows.output);
        for (int64_t i = inside.begin; i < inside.end; i++) {
            int64_t target = top + i * s->rows.dilation;
            if (target >= input_rows.begin && target < input_rows.end)
                scatter_row(s, patches + i * s->cols.kernel * channels, stride, channels, cols,
                            dx + target * s->cols.input * s->channels);
        }
        patches += (cols.end - cols.begin) * stride;
    }
}

void order_as_patches(const conv_shape *s, const float *weights, int64_t count, int64_t channels, float *rows) {
    int64_t taps = kernel_taps(s);
    for (int64_t f = 0; f < count; f++, weights += group_channels(s) * taps, rows += channels * taps)
        if (taps == 1 || channels == 1)
            memcpy(rows, weights, sizeof(float) * channels * taps);
        else
            transpose_block(channels, taps, weights, taps, rows, channels);
}
