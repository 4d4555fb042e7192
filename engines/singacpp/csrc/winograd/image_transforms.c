/* Transforms of image tiles. Each applies a one-dimensional transform along the rows and then along the columns, to
   vectors of channels. */
#include "winograd/toom_cook.h"
#include "winograd/winograd.h"

/* A tile's place: its image, and the row and column of its first output. */
typedef struct {
    int64_t image, row, col;
} place;

INLINE place place_of(const tiling *t, int size, int64_t tile) {
    int64_t col = next_digit(&tile, t->cols), row = next_digit(&tile, t->rows);
    return (place){tile, row * size, col * size};
}

INLINE void advance(const conv_shape *s, int size, place *p) {
    if ((p->col += size) < s->cols.output)
        return;
    p->col = 0;
    if ((p->row += size) < s->rows.output)
        return;
    p->row = 0;
    p->image++;
}

/* A square of pixels that may stick out of its image. Bit i of a mask says that row or column i is inside. */
typedef struct {
    int64_t offset, row_stride, col_stride;
    unsigned row_mask, col_mask;
} window;

/* Keeps the compiler from testing each bit ahead of the loop over channels, and spilling the answers. */
INLINE unsigned opaque_bits(unsigned bits) {
    __asm__ volatile("" : "+r"(bits));
    return bits;
}

INLINE unsigned inside_mask(int size, int64_t start, int64_t length) {
    return (1u << clamp64(length - start, 0, size)) - (1u << clamp64(-start, 0, size));
}

INLINE window window_at(int size, place p, int64_t height, int64_t width, int64_t channels) {
    return (window){((p.image * height + p.row) * width + p.col) * channels, width * channels, channels,
                    inside_mask(size, p.row, height), inside_mask(size, p.col, width)};
}

INLINE bool is_whole(int size, window w) { return (w.row_mask & w.col_mask) == (1u << size) - 1; }

/* Transforms a size x size window into span x span positions: with `interpolate` if size is span, as for an input, and
   otherwise with `evaluate`, as for dy. Positions are numbered in column-major order. */
INLINE void expand_window(int span, int size, bool whole, const float *row, window w, int64_t count, float *to,
                          int64_t stride) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
    UNROLL
    for (int i = 0; i < size; i++, row = opaque(row + w.row_stride)) {
        unsigned mask = whole ? ~0u : opaque_bits(w.row_mask >> i & 1 ? w.col_mask : 0);
        const float *pixel = row;
        UNROLL
        for (int j = 0; j < size; j++, pixel = opaque(pixel + w.col_stride))
            line[j] = __builtin_expect(mask >> j & 1, 1) ? vec_load_first(pixel, count) : vec_zero();
        size == span ? interpolate(span, line, half[i]) : evaluate(span, size, line, half[i]);
    }
    UNROLL
    for (int j = 0; j < span; j++) {
        UNROLL
        for (int i = 0; i < size; i++)
            line[i] = half[i][j];
        size == span ? interpolate(span, line, result) : evaluate(span, size, line, result);
        UNROLL
        for (int i = 0; i < span; i++, to = (float *)opaque(to + stride))
            vec_store(to, result[i]);
    }
}

INLINE void expand_channels(int span, int size, const float *image, window w, int64_t count, float *to,
                            int64_t stride) {
    int64_t c = 0;
    for (; c + LANES <= count; c += LANES)
        if (is_whole(size, w))
            expand_window(span, size, true, image + w.offset + c, w, LANES, to + c, stride);
        else
            expand_window(span, size, false, image + w.offset + c, w, LANES, to + c, stride);
    if (c < count)
        expand_window(span, size, false, image + w.offset + c, w, (count - c) % LANES, to + c, stride);
}

INLINE void input_tiles(int span, int kernel, const tiling *t, range tiles, const float *x, int64_t count,
                        transformed to) {
    const conv_shape s = t->shape;
    place p = place_of(t, span - kernel + 1, tiles.begin);
    for (int64_t i = 0; i < tiles.end - tiles.begin; i++, advance(&s, span - kernel + 1, &p)) {
        place corner = {p.image, p.row - s.rows.pad, p.col - s.cols.pad};
        expand_channels(span, span, x, window_at(span, corner, s.rows.input, s.cols.input, s.channels), count,
                        to.data + i * to.tile_stride, to.position_stride);
    }
}

void transform_input(const tiling *t, range tiles, const float *x, int64_t count, transformed to) {
    SPECIALIZE(t->algorithm, input_tiles, t, tiles, x, count, to);
}

INLINE void gradient_tiles(int span, int kernel, const tiling *t, range tiles, const float *dy, int64_t count,
                           transformed to) {
    const conv_shape s = t->shape;
    const int size = span - kernel + 1;
    place p = place_of(t, size, tiles.begin);
    for (int64_t i = 0; i < tiles.end - tiles.begin; i++, advance(&s, size, &p))
        expand_channels(span, size, dy, window_at(size, p, s.rows.output, s.cols.output, s.filters), count,
                        to.data + i * to.tile_stride, to.position_stride);
}

void transform_output_gradient(const tiling *t, range tiles, const float *dy, int64_t count, transformed to) {
    SPECIALIZE(t->algorithm, gradient_tiles, t, tiles, dy, count, to);
}

/* Transforms span x span positions back into the size x size window of the output that y points to. */
INLINE void inverse_transform_window(int span, int size, bool whole, const float *from, int64_t stride, int64_t count,
                                     gemm_output y, window w) {
    vec half[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
    vec bias = y.bias ? vec_load_first(y.bias, count) : vec_zero(), floor = vec_splat(y.relu ? 0 : -__builtin_inff());
    UNROLL
    for (int j = 0; j < span; j++) {
        UNROLL
        for (int i = 0; i < span; i++, from = opaque(from + stride))
            line[i] = vec_load(from);
        combine(span, size, line, half[j]);
    }
    UNROLL
    for (int i = 0; i < size; i++) {
        UNROLL
        for (int j = 0; j < span; j++)
            line[j] = half[j][i];
        combine(span, size, line, result);
        unsigned mask = whole ? ~0u : opaque_bits(w.row_mask >> i & 1 ? w.col_mask : 0);
        if (y.addend) {
            const float *addend = y.addend;
            UNROLL
            for (int j = 0; j < size; j++, addend = opaque(addend + w.col_stride))
                if (__builtin_expect(mask >> j & 1, 1))
                    result[j] += vec_load_first(addend, count);
            y.addend = opaque(y.addend + w.row_stride);
        }
        float *pixel = y.data;
        UNROLL
        for (int j = 0; j < size; j++, pixel = (float *)opaque(pixel + w.col_stride))
            if (__builtin_expect(mask >> j & 1, 1))
                vec_store_first(pixel, vec_at_least(result[j] + bias, floor), count);
        y.data = (float *)opaque(y.data + w.row_stride);
    }
}

INLINE void output_tiles(int span, int kernel, const tiling *t, range tiles, transformed from, int64_t count,
                         gemm_output y) {
    const conv_shape s = t->shape;
    const int size = span - kernel + 1;
    place p = place_of(t, size, tiles.begin);
    for (int64_t i = 0; i < tiles.end - tiles.begin; i++, advance(&s, size, &p)) {
        window w = window_at(size, p, s.rows.output, s.cols.output, y.stride);
        const float *tile = from.data + i * from.tile_stride;
        gemm_output corner = {y.data + w.offset, y.stride, y.addend ? y.addend + w.offset : NULL, y.bias, y.relu};
        int64_t c = 0;
        for (; c + LANES <= count; c += LANES)
            if (is_whole(size, w))
                inverse_transform_window(span, size, true, tile + c, from.position_stride, LANES,
                                         suboutput(corner, 0, c), w);
            else
                inverse_transform_window(span, size, false, tile + c, from.position_stride, LANES,
                                         suboutput(corner, 0, c), w);
        if (c < count)
            inverse_transform_window(span, size, false, tile + c, from.position_stride, (count - c) % LANES,
                                     suboutput(corner, 0, c), w);
    }
}

void inverse_transform_output(const tiling *t, range tiles, transformed from, int64_t count, gemm_output y) {
    SPECIALIZE(t->algorithm, output_tiles, t, tiles, from, count, y);
}
