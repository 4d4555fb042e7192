/* Matrix products: c (rows x cols) = a (rows x depth) times b (depth x cols).

   The innermost loops count the depth in *words*. In float32, a word is one element. In bfloat16, it is two neighbours
   along the depth, rounded and paired. If the depth is odd, the last element is paired with 0. */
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

/* The destination of a product, and its *epilogue*: data = relu(product + addend + bias).
   `data` is never read, so it may start uninitialised. To accumulate, pass it as the addend too. */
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

/* The output for one slice of the depth. The first slice adds the addend and the bias, later ones accumulate, and the
   last applies the relu. */
INLINE gemm_output gemm_slice_output(gemm_output c, bool first, bool last) {
    return (gemm_output){c.data, c.stride, first ? c.addend : c.data, first ? c.bias : NULL, last && c.relu};
}

/* Adds the addend to `count` lanes that already have their bias, applies the relu, and stores them at `offset`. */
INLINE void store_output(const gemm_output *out, int64_t offset, vec value, int64_t count) {
    if (out->addend)
        value += vec_load_first(out->addend + offset, count);
    vec_store_first(out->data + offset, out->relu ? vec_relu(value) : value, count);
}

/* Memory that the caller will need next. A product prefetches it a little at a time, while the multipliers are busy. */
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

/* Removes the first of `parts` equal parts from *ahead, and returns it. */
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

/* The whole product, on as many threads as pay off. Any size may be 0. Each operand needs a stride of 1 on one axis. */
status gemm(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c);

/* About how many cycles gemm takes on one thread. */
INLINE double gemm_cycles(int64_t rows, int64_t cols, int64_t depth) {
    return (double)(rows + 4) * round_up(cols, LANES) * depth / 16;
}

/* The functions below run on the calling thread and allocate nothing, so tasks can use them. */

/* The whole product. `scratch` needs gemm_scratch_bytes() bytes. */
void gemm_serial(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                 void *scratch);
size_t gemm_scratch_bytes(void);

INLINE int64_t gemm_per_word(precision p) { return p == PRECISION_BFLOAT16 ? 2 : 1; }
INLINE int64_t gemm_words(precision p, int64_t depth) { return p == PRECISION_BFLOAT16 ? (depth + 1) / 2 : depth; }

/* A packed b is a sequence of row-major panels of words, each PANEL_COLS wide. The last has the remaining columns,
   padded with zeros to whole vectors. So the panels from any one on are themselves a packed matrix, and threads can
   split both the packing and the product by columns. */
INLINE int64_t gemm_packed_floats(precision p, int64_t depth, int64_t cols) {
    return gemm_words(p, depth) * round_up(cols, LANES);
}

void gemm_pack(precision p, int64_t depth, int64_t cols, matrix b, float *packed);

/* The product with a b that gemm_pack has packed. */
void gemm_packed(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed, gemm_output c);

/* gemm_packed that prefetches `ahead`. If `ahead` is empty, it prefetches its own operands. */
void gemm_packed_ahead(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, const float *packed,
                       gemm_output c, lookahead ahead);

/* The product with one panel. 1 <= cols <= PANEL_COLS, and each row of b must be readable up to a whole vector. */
void gemm_panel(int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b, int64_t b_stride,
                const gemm_output *c, const lookahead *ahead);

/* gemm_panel for an a and a b of bfloat16 pairs. */
void gemm_bfloat16_panel(int64_t rows, int64_t cols, int64_t words, const matrix *a, const float *b, int64_t b_stride,
                         const gemm_output *c, const lookahead *ahead);

/* The panel function for a precision. */
#define GEMM_PANEL(p) ((p) == PRECISION_BFLOAT16 ? gemm_bfloat16_panel : gemm_panel)

/* Rounds a (rows x depth) into bfloat16 pairs, and returns them as a matrix in `pairs`. That is row-major if a is, and
   otherwise column-major. Its rows or columns are `stride` apart, and padded with zeros to whole vectors. To convert a
   b, pass its transpose. */
matrix gemm_pairs(int64_t rows, int64_t depth, matrix a, float *pairs, int64_t stride);

/* gemm_panel for a full-width panel of an unpacked b, with rows >= TILE_ROWS. The first tile copies b to `packed` as it
   reads it, which is almost free, and the other tiles read the copy. */
void gemm_panel_packing(int64_t rows, int64_t depth, const matrix *a, const float *b, int64_t b_stride, float *packed,
                        const gemm_output *c, const lookahead *ahead);

/* Stores the sum of `count` row-major blocks, which lie `step` apart, through the epilogue. */
void gemm_store_sum(int64_t rows, int64_t cols, matrix block, int64_t count, int64_t step, gemm_output c);
