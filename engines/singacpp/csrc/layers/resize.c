/* Each output row is made in two steps: input rows are blended into one row, and then that row's pixels are blended. */
#include "api/resize.h"
#include "runtime/ranges.h"
#include "runtime/simd.h"

typedef struct {
    int64_t channels;
    resize_axis rows, cols;
    const float *x;
    float *y;
} resizing;

/* Makes cell `i` of the output along an axis. A cell is `width` floats. */
INLINE void blend(const resize_axis *axis, int64_t i, int64_t width, const float *x, float *y) {
    const resize_tap *first = axis->taps + axis->starts[i], *end = axis->taps + axis->starts[i + 1];
    for (int64_t j = 0; j < width; j += LANES) {
        vec sum = vec_zero();
        for (const resize_tap *tap = first; tap < end; tap++)
            sum = vec_fma(vec_load_first(x + tap->cell * width + j, width - j), vec_splat(tap->weight), sum);
        vec_store_first(y + j, sum, width - j);
    }
}

static void resize_rows(const void *context, range rows, void *scratch) {
    const resizing r = *(const resizing *)context;
    int64_t width = r.cols.input * r.channels;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        blend(&r.rows, row % r.rows.output, width, r.x + row / r.rows.output * r.rows.input * width, scratch);
        for (int64_t col = 0; col < r.cols.output; col++)
            blend(&r.cols, col, r.channels, scratch, r.y + (row * r.cols.output + col) * r.channels);
    }
}

status resize_images(int64_t batch, int64_t channels, const resize_axis *rows, const resize_axis *cols, const float *x,
                     float *y) {
    resizing r = {channels, *rows, *cols, x, y};
    double taps = (double)rows->starts[rows->output] / (double)rows->output * (double)cols->input +
                  (double)cols->starts[cols->output];
    return parallel_ranges(batch * rows->output, 1, 3 * taps * (double)ceil_div(channels, LANES), resize_rows, &r,
                           sizeof(float) * cols->input * channels);
}
