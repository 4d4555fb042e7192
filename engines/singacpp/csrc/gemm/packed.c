/* The blocked product with a packed b, on one thread. */
#include "gemm/gemm.h"

#include "runtime/transpose.h"

enum {
    BLOCK_ROWS = 48, /* rows of a that stay in the cache while all the panels of b pass */
    BLOCK_WORDS = 512,
    COPIED_WORDS = 256, /* the depth of a block that has to be copied */
    COPY_STRIDE = COPIED_WORDS + CACHE_LINE / sizeof(float),
    PANELS_TO_TRANSPOSE = 8, /* with fewer panels, transposing a block of a does not pay */
};

/* The part of a packed b that is used next after the words k of the panel at column j. */
static lookahead panel_after(int64_t cols, int64_t words, const float *packed, int64_t j, range k) {
    if ((j += PANEL_COLS) >= cols)
        j = 0, k = (range){k.end, min64(words, 2 * k.end - k.begin)};
    int64_t width = min64(PANEL_COLS, round_up(cols - j, LANES));
    return floats_ahead(packed + j * words + k.begin * width, (k.end - k.begin) * width);
}

/* Reading a column-major a in place would touch a new page, and the same cache sets, at each step of the depth. */
static bool needs_copy(precision p, matrix a) { return p == PRECISION_BFLOAT16 || a.col_stride != 1; }

static matrix copy_block(precision p, int64_t rows, int64_t depth, int64_t panels, matrix a, float *copy) {
    int64_t stride = a.col_stride == 1 ? unaliased_stride(gemm_words(p, depth)) : round_up(rows, LANES);
    if (p == PRECISION_BFLOAT16)
        return gemm_pairs(rows, depth, a, copy, stride);
    /* With a row-major block, a tile reads a third as many cache lines, so the panel of b stays in L1. With AVX-512 the
       panel is too wide for L1 anyway. */
    if (panels >= PANELS_TO_TRANSPOSE && LANES <= 8) {
        transpose_block(depth, rows, a.data, a.col_stride, copy, COPY_STRIDE);
        return row_major(copy, COPY_STRIDE);
    }
    for (int64_t k = 0; k < depth; k++)
        for (int64_t i = 0; i < rows; i += LANES)
            vec_store(copy + k * stride + i, vec_load_first(a.data + k * a.col_stride + i, rows - i));
    return transposed(row_major(copy, stride));
}

/* The part of a that is used next after the slice k of the block that starts at row i. */
static lookahead block_after(int64_t rows, int64_t depth, matrix a, int64_t i, range k) {
    if (k.end < depth)
        return matrix_ahead(min64(BLOCK_ROWS, rows - i), min64(k.end - k.begin, depth - k.end), submatrix(a, i, k.end));
    i += BLOCK_ROWS;
    return i < rows ? matrix_ahead(min64(BLOCK_ROWS, rows - i), k.end - k.begin, submatrix(a, i, 0)) : (lookahead){0};
}

void gemm_packed(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed, gemm_output c) {
    gemm_packed_ahead(p, rows, cols, depth, a, packed, c, (lookahead){0});
}

void gemm_packed_ahead(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed,
                       gemm_output c, lookahead ahead) {
    _Alignas(CACHE_LINE) float copy[BLOCK_ROWS * COPY_STRIDE];
    int64_t words = gemm_words(p, depth), panels = ceil_div(cols, PANEL_COLS);
    int64_t slices = max64(1, needs_copy(p, a) ? ceil_div(words, COPIED_WORDS) : ceil_div(words, BLOCK_WORDS));
    int64_t calls = ceil_div(rows, BLOCK_ROWS) * slices * panels;
    for (int64_t i = 0; i < rows; i += BLOCK_ROWS)
        for (int64_t slice = 0; slice < slices; slice++) {
            range w = slices == 1 ? (range){0, words} : split_range(words, LANES, slices, slice);
            range k = {w.begin * gemm_per_word(p), min64(depth, w.end * gemm_per_word(p))};
            int64_t height = min64(BLOCK_ROWS, rows - i);
            matrix block = submatrix(a, i, k.begin);
            if (needs_copy(p, a))
                block = copy_block(p, height, k.end - k.begin, panels, block, copy);
            lookahead next_block = i ? block_after(rows, depth, a, i, k) : (lookahead){0};
            gemm_output partial = gemm_slice_output(c, slice == 0, slice == slices - 1);
            for (int64_t panel = 0, j = 0; panel < panels; panel++, j += PANEL_COLS) {
                int64_t panel_cols = min64(PANEL_COLS, cols - j), width = round_up(panel_cols, LANES);
                gemm_output out = suboutput(partial, i, j);
                lookahead part = take_ahead(&ahead, calls--);
                if (part.bytes == 0) /* after the first rows, b is in the cache */
                    part = i ? take_ahead(&next_block, panels - panel) : panel_after(cols, words, packed, j, w);
                GEMM_PANEL(p)(height, panel_cols, w.end - w.begin, &block, packed + j * words + w.begin * width, width,
                              &out, &part);
            }
        }
}

void gemm_store_sum(int64_t rows, int64_t cols, matrix block, int64_t count, int64_t step, gemm_output c) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES) {
            vec sum = c.bias ? vec_load_first(c.bias + j, cols - j) : vec_zero();
            for (int64_t n = 0; n < count; n++)
                sum += vec_load_first(submatrix(block, i, j).data + n * step, cols - j);
            store_output(&c, i * c.stride + j, sum, cols - j);
        }
}
