/* Matrix products: c (rows x cols) = a (rows x depth) times b (depth x cols).

   The innermost loops see the depth in *words*. In float32 a word is an element. In bfloat16 it is a pair of
   neighbours along the depth, rounded, and the last of an odd depth is paired with 0. */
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
    int64_t bytes;        /* of a run */
    int64_t runs, stride; /* both 0 for a single run */
} lookahead;

INLINE lookahead floats_ahead(const float *start, int64_t count) {
    return (lookahead){.start = (const char *)start, .bytes = count * sizeof(float)};
}

INLINE lookahead matrix_ahead(int64_t rows, int64_t cols, matrix m) {
    bool by_rows = m.col_stride == 1;
    int64_t runs = by_rows ? rows : cols, length = by_rows ? cols : rows,
            stride = by_rows ? m.row_stride : m.col_stride;
    if (runs <= 1 || length == 0 || stride == length)
        return floats_ahead(m.data, runs * length);
    return (lookahead){(const char *)m.data, length * sizeof(float), runs, stride * sizeof(float)};
}

/* Takes the first of `parts` equal parts off *ahead. */
INLINE lookahead take_ahead(lookahead *ahead, int64_t parts) {
    lookahead part = *ahead;
    if (part.runs) {
        part.runs = ceil_div(part.runs, parts);
        ahead->start += part.runs * part.stride;
        if ((ahead->runs -= part.runs) == 0)
            *ahead = (lookahead){0};
    } else if (part.bytes) {
        part.bytes /= parts;
        ahead->start += part.bytes, ahead->bytes -= part.bytes;
    }
    return part;
}

/* The whole product, on as many threads as it is worth. Any size may be 0. Each operand has one stride of 1. */
status gemm(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c);

/* About how long that would take one thread. */
INLINE double gemm_cycles(int64_t rows, int64_t cols, int64_t depth) {
    return (double)(rows + 4) * round_up(cols, LANES) * depth / 16;
}

/* The rest runs on the calling thread and allocates nothing: it is for use inside tasks. */

/* The whole product, with scratch of gemm_scratch_bytes(). */
void gemm_alone(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                void *scratch);
size_t gemm_scratch_bytes(void);

INLINE int64_t gemm_per_word(precision p) { return p == PRECISION_BFLOAT16 ? 2 : 1; }
INLINE int64_t gemm_words(precision p, int64_t depth) { return p == PRECISION_BFLOAT16 ? (depth + 1) / 2 : depth; }

/* A packed b is a run of panels of words, each PANEL_COLS wide and row-major; the last is as wide as the columns left,
   padded with zeros to whole vectors. So what follows any whole number of panels is itself a packed matrix, and threads
   can share out both the packing and the product. */
INLINE int64_t gemm_packed_floats(precision p, int64_t depth, int64_t cols) {
    return gemm_words(p, depth) * round_up(cols, LANES);
}

void gemm_pack(precision p, int64_t depth, int64_t cols, matrix b, float *packed);

void gemm_packed(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed, gemm_output c);

/* The same, prefetching `ahead`. Without that, it prefetches its own operands. */
void gemm_packed_ahead(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed,
                       gemm_output c, lookahead ahead);

/* The product with one panel: 1 <= cols <= PANEL_COLS, and each row of b can be read up to a whole vector. */
void gemm_panel(int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b, int64_t b_stride,
                const gemm_output *c, const lookahead *ahead);

/* The same for an a and a b of pairs, whose depth is in words. */
void gemm_bfloat16_panel(int64_t rows, int64_t cols, int64_t words, const matrix *a, const float *b, int64_t b_stride,
                         const gemm_output *c, const lookahead *ahead);

/* Whichever of the two takes words of that precision. */
#define GEMM_PANEL(p) ((p) == PRECISION_BFLOAT16 ? gemm_bfloat16_panel : gemm_panel)

/* The pairs of a (rows x depth), written to `pairs`. They are laid out as a is, by rows or by columns, with these
   `stride` apart and padded with zeros to whole vectors. For those of a b, pass its transpose. */
matrix gemm_pairs(int64_t rows, int64_t depth, matrix a, float *pairs, int64_t stride);

/* gemm_panel for a whole panel of a b that is not packed, and rows >= TILE_ROWS. The first tile copies b to `packed` as
   it reads it, which costs next to nothing, and the others read the copy. */
void gemm_panel_packing(int64_t rows, int64_t depth, const matrix *a, const float *b, int64_t b_stride, float *packed,
                        const gemm_output *c, const lookahead *ahead);

/* Stores the sum of `count` row-major blocks, which lie `step` apart, through the epilogue. */
void gemm_finish(int64_t rows, int64_t cols, matrix block, int64_t count, int64_t step, gemm_output c);
