#include "attention/products.h"

#include "runtime/transpose.h"

operand operand_of(product_settings settings, matrix source, int64_t depth, int64_t cols, float *buffer) {
    if (settings.uses <= FEW_USES && (source.col_stride != 1 || cols % LANES == 0))
        return (operand){settings, source, depth, cols, NULL};
    gemm_pack(settings.precision, depth, cols, source, buffer);
    return (operand){settings, source, depth, cols, buffer};
}

/* The dot products of x with `count` >= 1 rows, one in each lane. */
INLINE vec dots_with_rows(const float *x, const float *rows, int64_t stride, int64_t count, int64_t width) {
    vec sums[LANES] = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        vec part = vec_load_first(x + j, width - j);
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (i < count)
                sums[i] = vec_fma(part, vec_load_first(rows + i * stride + j, width - j), sums[i]);
    }
    vec_transpose(sums);
    UNROLL
    for (int i = 1; i < LANES; i++)
        sums[0] += sums[i];
    return sums[0];
}

static void multiply_by_dots(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c) {
    for (int64_t j = 0; j < cols; j += LANES)
        for (int64_t i = 0; i < rows; i++) {
            const float *x = submatrix(a, i, 0).data, *columns = submatrix(b, 0, j).data;
            vec dots = j + LANES <= cols ? dots_with_rows(x, columns, b.col_stride, LANES, depth)
                                         : dots_with_rows(x, columns, b.col_stride, cols - j, depth);
            vec_store(c.data + i * c.stride + j, dots);
        }
}

void multiply(int64_t rows, int64_t cols, range depth, matrix a, const operand *b, gemm_output c) {
    precision p = b->packed ? b->settings.precision : PRECISION_FLOAT32;
    int64_t count = depth.end - depth.begin, words = gemm_words(p, count);
    matrix source = submatrix(b->source, depth.begin, 0);
    if (!b->packed && source.col_stride != 1) {
        multiply_by_dots(rows, cols, count, a, source, c);
        return;
    }
    if (p == PRECISION_BFLOAT16)
        a = gemm_pairs(rows, count, a, b->settings.pairs, unaliased_stride(a.col_stride == 1 ? words : rows));
    for (int64_t j = 0; j < cols; j += PANEL_COLS) {
        matrix panel = submatrix(source, 0, j);
        if (b->packed) {
            int64_t width = min64(PANEL_COLS, round_up(b->cols - j, LANES));
            panel =
                row_major(b->packed + gemm_packed_floats(p, b->depth, j) + gemm_words(p, depth.begin) * width, width);
        }
        gemm_output out = suboutput(c, 0, j);
        GEMM_PANEL(p)(rows, min64(PANEL_COLS, cols - j), words, &a, panel.data, panel.row_stride, &out,
                      &(lookahead){0});
    }
}
