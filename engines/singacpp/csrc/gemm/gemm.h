/* Matrix products: c (rows x cols) = a (rows x depth) times b (depth x cols). */
#pragma once
#include "runtime/simd.h"

enum {
    PANEL_VECTORS = REGISTERS / 8,
    PANEL_COLS = PANEL_VECTORS * LANES, /* the widest tile of c that stays in registers */
    TILE_ROWS = 6,                      /* its height */
};

/* Element (i, j) is data[i * row_stride + j * col_stride]. */
typedef struct {
    const float *data;
    int64_t row_stride, col_stride;
} matrix;

INLINE matrix row_major(const float *data, int64_t stride) { return (matrix){data, stride, 1}; }
INLINE matrix transposed(matrix m) { return (matrix){m.data, m.col_stride, m.row_stride}; }
INLINE matrix submatrix(matrix m, int64_t row, int64_t col) {
    return (matrix){m.data + row * m.row_stride + col * m.col_stride, m.row_stride, m.col_stride};
}

/* Where a product goes, and what is done to it on the way: data = relu(product + addend + bias).
   data is never read, so it may start unset. To accumulate, make it the addend too. */
typedef struct {
    float *data;
    int64_t stride;
    const float *addend; /* NULL, or laid out like data */
    const float *bias;   /* NULL, or one value per column */
    bool relu;
} gemm_output;

INLINE gemm_output suboutput(gemm_output c, int64_t row, int64_t col) {
    int64_t offset = row * c.stride + col;
    return (gemm_output){c.data + offset, c.stride, c.addend ? c.addend + offset : NULL, c.bias ? c.bias + col : NULL,
                         c.relu};
}

/* The output for one slice of the depth: the first brings in the addend and the bias, and the last applies relu. */
INLINE gemm_output gemm_slice_output(gemm_output c, bool first, bool last) {
    return (gemm_output){c.data, c.stride, first ? c.addend : c.data, first ? c.bias : NULL, last && c.relu};
}

/* Adds the addend to `count` lanes that already have their bias, applies the relu, and stores them at `offset`. */
INLINE void store_output(const gemm_output *out, int64_t offset, vec value, int64_t count) {
    if (out->addend)
        value += vec_load_first(out->addend + offset, count);
    vec_store_first(out->data + offset, out->relu ? vec_relu(value) : value, count);
}

/* Memory that the caller will want next. A product prefetches it bit by bit, while the multipliers are busy. */
typedef struct {
    const char *start;
    int64_t bytes;
} lookahead;

INLINE lookahead floats_ahead(const float *start, int64_t count) {
    return (lookahead){(const char *)start, count * sizeof(float)};
}

/* Takes the first of `parts` equal parts off *ahead. */
INLINE lookahead take_ahead(lookahead *ahead, int64_t parts) {
    if (ahead->bytes == 0)
        return *ahead;
    lookahead part = {ahead->start, ahead->bytes / parts};
    *ahead = (lookahead){part.start + part.bytes, ahead->bytes - part.bytes};
    return part;
}

/* The whole product, on as many threads as it is worth. Any size may be 0. Each operand has one stride of 1. */
status gemm(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c);

/* About how long that would take one thread. */
INLINE double gemm_cycles(int64_t rows, int64_t cols, int64_t depth) {
    return (double)(rows + 4) * round_up(cols, LANES) * depth / 16;
}

/* The rest runs on the calling thread and allocates nothing: it is for use inside tasks. */

/* The whole product, with scratch of gemm_scratch_bytes(). */
void gemm_alone(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c, void *scratch);
size_t gemm_scratch_bytes(void);

/* A packed b is a run of panels, each PANEL_COLS wide and row-major; the last is as wide as the columns left, padded
   with zeros to whole vectors. So from a column j that is a multiple of PANEL_COLS, packed + j * depth is itself a
   packed matrix, and threads can share out both the packing and the product. */
INLINE int64_t gemm_packed_floats(int64_t depth, int64_t cols) { return depth * round_up(cols, LANES); }

void gemm_pack(int64_t depth, int64_t cols, matrix b, float *packed);

void gemm_packed(int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed, gemm_output c);

/* The same, prefetching `ahead`. Without that, each panel prefetches the next. */
void gemm_packed_ahead(int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed, gemm_output c,
                       lookahead ahead);

/* The product with one panel: 1 <= cols <= PANEL_COLS, and each row of b can be read up to a whole vector. */
void gemm_panel(int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b, int64_t b_stride,
                const gemm_output *c, const lookahead *ahead);

/* The same for a whole panel of a b that is not packed, and rows >= TILE_ROWS. The first tile copies b to `packed` as
   it reads it, which costs next to nothing, and the others read the copy. */
void gemm_panel_packing(int64_t rows, int64_t depth, const matrix *a, const float *b, int64_t b_stride, float *packed,
                        const gemm_output *c, const lookahead *ahead);

/* Stores the sum of `count` row-major blocks, which lie `step` apart, through the epilogue. */
void gemm_finish(int64_t rows, int64_t cols, matrix block, int64_t count, int64_t step, gemm_output c);
