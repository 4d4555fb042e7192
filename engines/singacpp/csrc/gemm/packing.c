/* Packing: converting operands to words, in the order in which the tiles read them. In the inlined functions, `p` must
   be a constant. */
#include "gemm/gemm.h"
#include "runtime/bfloat16.h"
#include "runtime/transpose.h"

/* Loads a vector of words from memory that runs along the depth, and has `count` floats left. */
INLINE vec words_along(precision p, const float *run, int64_t count) {
    return p == PRECISION_BFLOAT16 ? vec_load_pairs(run, count) : vec_load_first(run, count);
}

/* Loads a vector of words from memory that runs across the depth. bfloat16 pairs `run` with `next`, or with zeros if
   `next` is NULL. */
INLINE vec words_across(precision p, const float *run, const float *next, int64_t at, int64_t count) {
    vec first = vec_load_first(run + at, count);
    return p == PRECISION_BFLOAT16 ? vec_pair(first, next ? vec_load_first(next + at, count) : vec_zero()) : first;
}

INLINE const float *run_after(const float *run, int64_t stride, int64_t k, int64_t depth) {
    return k + 1 < depth ? run + stride : NULL;
}

/* Reads b a whole row at a time, across all the panels, since memory is fastest in long runs. */
INLINE void pack_rows(precision p, int64_t depth, int64_t cols, matrix b, float *packed) {
    int64_t whole = cols / PANEL_COLS * PANEL_COLS, rest = round_up(cols - whole, LANES), words = gemm_words(p, depth);
    for (int64_t w = 0; w < words; w++) {
        const float *row = b.data + w * gemm_per_word(p) * b.row_stride;
        const float *next = run_after(row, b.row_stride, w * gemm_per_word(p), depth);
        for (int64_t j = 0; j < whole; j += PANEL_COLS) {
            UNROLL
            for (int v = 0; v < PANEL_COLS; v += LANES)
                vec_store(packed + j * words + w * PANEL_COLS + v, words_across(p, row, next, j + v, LANES));
        }
        for (int64_t j = whole; j < cols; j += LANES)
            vec_store(packed + whole * words + w * rest + (j - whole), words_across(p, row, next, j, cols - j));
    }
}

/* Transposes up to LANES columns of b, one vector of words from each. */
INLINE void pack_square(precision p, int64_t depth, int64_t cols, const float *column, int64_t col_stride, float *to,
                        int64_t width) {
    vec v[LANES];
    UNROLL
    for (int j = 0; j < LANES; j++, column = opaque(column + col_stride))
        v[j] = j < cols ? words_along(p, column, depth) : vec_zero();
    vec_transpose(v);
    UNROLL
    for (int w = 0; w < LANES; w++, to = (float *)opaque(to + width))
        if (w * gemm_per_word(p) < depth)
            vec_store(to, v[w]);
}

INLINE void pack_columns(precision p, int64_t depth, int64_t cols, matrix b, float *packed) {
    const int64_t step = LANES * gemm_per_word(p);
    for (int64_t j = 0; j < cols; j += LANES) {
        int64_t panel = j / PANEL_COLS * PANEL_COLS, width = min64(PANEL_COLS, round_up(cols - panel, LANES));
        float *to = packed + gemm_packed_floats(p, depth, panel) + (j - panel);
        for (int64_t k = 0; k < depth; k += step, to += LANES * width)
            if (j + LANES <= cols && k + step <= depth)
                pack_square(p, step, LANES, b.data + j * b.col_stride + k, b.col_stride, to, width);
            else
                pack_square(p, depth - k, cols - j, b.data + j * b.col_stride + k, b.col_stride, to, width);
    }
}

INLINE void pack(precision p, int64_t depth, int64_t cols, matrix b, float *packed) {
    b.col_stride == 1 ? pack_rows(p, depth, cols, b, packed) : pack_columns(p, depth, cols, b, packed);
}

void gemm_pack(precision p, int64_t depth, int64_t cols, matrix b, float *packed) {
    if (p == PRECISION_BFLOAT16)
        pack(PRECISION_BFLOAT16, depth, cols, b, packed);
    else
        pack(PRECISION_FLOAT32, depth, cols, b, packed);
}

matrix gemm_pairs(int64_t rows, int64_t depth, matrix a, float *pairs, int64_t stride) {
    if (a.col_stride == 1) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t k = 0; k < depth; k += 2 * LANES) {
                const float *run = a.data + i * a.row_stride + k;
                vec_store(pairs + i * stride + k / 2,
                          k + 2 * LANES <= depth ? vec_load_pairs(run, 2 * LANES) : vec_load_pairs(run, depth - k));
            }
        return row_major(pairs, stride);
    }
    for (int64_t k = 0; k < depth; k += 2) {
        const float *column = a.data + k * a.col_stride, *next = run_after(column, a.col_stride, k, depth);
        for (int64_t i = 0; i < rows; i += LANES)
            vec_store(pairs + k / 2 * stride + i, words_across(PRECISION_BFLOAT16, column, next, i, rows - i));
    }
    return transposed(row_major(pairs, stride));
}
