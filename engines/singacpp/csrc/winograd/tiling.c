/* Cutting the output into tiles, and finding the rows to prefetch for them. */
#include "runtime/ranges.h"
#include "winograd/winograd.h"

INLINE int64_t tile_size(int span, int kernel, UNUSED int unused) { return span - kernel + 1; }

tiling tile_output(const conv_shape *shape, conv_algorithm algorithm) {
    int64_t size = SPECIALIZE(algorithm, tile_size, 0), span = size + shape->rows.kernel - 1;
    int64_t rows = ceil_div(shape->rows.output, size), cols = ceil_div(shape->cols.output, size);
    return (tiling){*shape, algorithm, size, span * span, rows, cols, shape->batch * rows * cols};
}

/* The image row `shift` rows below the top of a row of tiles, or the image's first row for its first tiles. Rows are
   numbered across a batch of images that are `height` high. */
static int64_t row_below(const tiling *t, int64_t tile_row, int64_t shift, int64_t height) {
    int64_t top = tile_row % t->rows * t->size;
    return tile_row / t->rows * height + (top ? clamp64(top + shift, 0, height) : 0);
}

static lookahead rows_ahead(const tiling *t, range tiles, const float *image, int64_t shift, int64_t height,
                            int64_t row_floats) {
    int64_t first = row_below(t, ceil_div(min64(tiles.begin, t->count), t->cols), shift, height);
    int64_t end = row_below(t, ceil_div(min64(tiles.end, t->count), t->cols), shift, height);
    return floats_ahead(image + first * row_floats, (end - first) * row_floats);
}

lookahead input_ahead(const tiling *t, range tiles, const float *x) {
    const conv_shape *s = &t->shape;
    return rows_ahead(t, tiles, x, s->rows.kernel - 1 - s->rows.pad, s->rows.input, s->cols.input * s->channels);
}

lookahead output_ahead(const tiling *t, range tiles, const float *y) {
    return rows_ahead(t, tiles, y, 0, t->shape.rows.output, t->shape.cols.output * t->shape.filters);
}
