/* The innermost loops of every dense product. A tile of c stays in registers, while the rows of b are loaded as vectors
   and the elements of a are broadcast in place. panel.c and bfloat16_panel.c each compile this for one precision. */
#pragma once
#include "gemm/gemm.h"
#include "runtime/bfloat16.h"

enum {
    MAX_TILE_ROWS = 12,
    PREFETCHING_DEPTH = 32, /* a shallower tile would finish before its prefetch of c arrives */
};

/* A narrower tile is taller, to keep enough independent sums in flight. */
INLINE int tile_height(int vectors) {
    int height = TILE_ROWS * PANEL_VECTORS / vectors;
    return height < MAX_TILE_ROWS ? height : MAX_TILE_ROWS;
}

/* Prefetches a tile of c, whose rows lie too far apart for the hardware prefetcher. If a row straddles cache lines, the
   previous panel has already loaded the first line. So this asks for the last element of each 64 bytes. */
INLINE void prefetch_tile(int rows, int vectors, const float *row, int64_t stride) {
    UNROLL
    for (int i = 0; i < rows; i++, row = opaque(row + stride)) {
        UNROLL
        for (int j = vectors * LANES - 1; j >= 0; j -= CACHE_LINE / sizeof *row)
            __builtin_prefetch(row + j, 1, 3);
    }
}

/* Applies the epilogue to a tile and stores it. The last vector of each row has `tail` columns. */
INLINE void store_tile(int rows, int vectors, int64_t tail, vec sum[MAX_TILE_ROWS][PANEL_VECTORS], const gemm_output *c,
                       int64_t first_row) {
    int64_t stride = c->stride;
    if (c->addend) {
        const float *addend = c->addend + first_row * stride;
        UNROLL
        for (int i = 0; i < rows; i++, addend = opaque(addend + stride)) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sum[i][v] += vec_load_first(addend + v * LANES, v < vectors - 1 ? LANES : tail);
        }
    }
    if (c->relu) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sum[i][v] = vec_relu(sum[i][v]);
        }
    }
    float *row = c->data + first_row * stride;
    UNROLL
    for (int i = 0; i < rows; i++, row = (float *)opaque(row + stride)) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            vec_store_first(row + v * LANES, sum[i][v], v < vectors - 1 ? LANES : tail);
    }
}

/* Prefetches a lookahead gradually: `pace` bytes for each step of the depth. */
typedef struct {
    uintptr_t next, run_end;
    int64_t pace, run_bytes, stride;
} prefetcher;

INLINE prefetcher prefetcher_for(const lookahead *ahead, int64_t steps, const void *idle) {
    if (!ahead->bytes || !steps)
        return (prefetcher){.next = (uintptr_t)idle, .run_end = UINTPTR_MAX};
    uintptr_t start = (uintptr_t)ahead->start;
    if (!ahead->runs)
        return (prefetcher){
            .next = start, .run_end = UINTPTR_MAX, .pace = min64(sizeof(vec), ceil_div(ahead->bytes, steps))};
    int64_t bytes = round_up(start % CACHE_LINE + ahead->bytes, CACHE_LINE), pace = CACHE_LINE;
    while (pace > 1 && pace / 2 * steps >= bytes * ahead->runs)
        pace /= 2;
    start -= start % CACHE_LINE;
    return (prefetcher){start, start + bytes, pace, bytes, ahead->stride};
}

INLINE void prefetch_step(prefetcher *f) {
    __builtin_prefetch((const void *)f->next, 0, 2);
    if (__builtin_expect((f->next += f->pace) >= f->run_end, 0)) {
        f->run_end += f->stride;
        f->next = f->run_end - f->run_bytes;
    }
}

/* Computes `rows` rows of c from first_row on. If `packs` is set, it also copies b to `packed`. p, rows, vectors and
   packs must be constants. */
INLINE void tile_packing(precision p, int rows, int vectors, int64_t first_row, int64_t cols, int64_t depth,
                         const matrix *a, const float *b, int64_t b_stride, const gemm_output *c, prefetcher *f,
                         bool packs, float *packed) {
    int64_t tail = cols - (vectors - 1) * LANES, row_stride = a->row_stride, col_stride = a->col_stride;
    vec sum[MAX_TILE_ROWS][PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        vec bias = c->bias ? vec_load_first(c->bias + v * LANES, v < vectors - 1 ? LANES : tail) : vec_zero();
        UNROLL
        for (int i = 0; i < rows; i++)
            sum[i][v] = bias;
    }
    /* One pointer serves three rows: the addressing modes reach the other two. */
    const float *row_triples[MAX_TILE_ROWS / 3];
    UNROLL
    for (int i = 0; i < rows; i += 3)
        row_triples[i / 3] = a->data + (first_row + i) * row_stride;

    if (depth >= PREFETCHING_DEPTH)
        prefetch_tile(rows, vectors, c->data + first_row * c->stride, c->stride);
    for (int64_t k = depth; k > 0; k--, b += b_stride) {
        prefetch_step(f);
        vec b_row[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++)
            b_row[v] = vec_load(b + v * LANES);
        UNROLL
        for (int v = 0; packs && v < vectors; v++, packed += LANES)
            vec_store(packed, b_row[v]);
        UNROLL
        for (int i = 0; i < rows; i++) {
            const float *word = &row_triples[i / 3][i % 3 * row_stride];
            vec element = p == PRECISION_BFLOAT16 ? vec_splat_pair(word) : vec_splat(*word);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sum[i][v] = p == PRECISION_BFLOAT16 ? vec_dot_pairs(element, b_row[v], sum[i][v])
                                                    : vec_fma(element, b_row[v], sum[i][v]);
        }
        UNROLL
        for (int i = 0; i < rows; i += 3)
            row_triples[i / 3] = opaque(row_triples[i / 3] + col_stride);
    }

    if (tail == LANES)
        store_tile(rows, vectors, LANES, sum, c, first_row);
    else
        store_tile(rows, vectors, tail, sum, c, first_row);
}

INLINE void tile(precision p, int rows, int vectors, int64_t first_row, int64_t cols, int64_t depth, const matrix *a,
                 const float *b, int64_t b_stride, const gemm_output *c, prefetcher *f) {
    tile_packing(p, rows, vectors, first_row, cols, depth, a, b, b_stride, c, f, false, NULL);
}

/* Covers the rows with tiles of full height, and the remainder with a few shorter ones. */
INLINE void panel(precision p, int vectors, int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b,
                  int64_t b_stride, const gemm_output *c, const lookahead *ahead) {
    const int height = tile_height(vectors);
    prefetcher f = prefetcher_for(ahead, ceil_div(rows, height) * depth, b);
    int64_t row = 0;
    /* A tile of few rows is bound by latency, so 16 rows go as 6 + 5 + 5, and 8 as 4 + 4. */
    int64_t fives = round_up(rows, 6) - rows;
    for (; height == 6 && fives > 0 && 5 * fives <= rows - row; fives--, row += 5)
        tile(p, 5, vectors, row, cols, depth, a, b, b_stride, c, &f);
    for (; rows - row >= height && !(height == 6 && rows - row == 8); row += height)
        tile(p, height, vectors, row, cols, depth, a, b, b_stride, c, &f);
    if (height > 8 && rows - row >= 8)
        tile(p, 8, vectors, row, cols, depth, a, b, b_stride, c, &f), row += 8;
    if (height > 6 && rows - row >= 6)
        tile(p, 6, vectors, row, cols, depth, a, b, b_stride, c, &f), row += 6;
    for (; rows - row >= 4; row += 4)
        tile(p, 4, vectors, row, cols, depth, a, b, b_stride, c, &f);
    if (rows - row == 3)
        tile(p, 3, vectors, row, cols, depth, a, b, b_stride, c, &f);
    else if (rows - row == 2)
        tile(p, 2, vectors, row, cols, depth, a, b, b_stride, c, &f);
    else if (rows - row == 1)
        tile(p, 1, vectors, row, cols, depth, a, b, b_stride, c, &f);
}

INLINE void panel_of_any_width(precision p, int64_t rows, int64_t cols, int64_t depth, const matrix *a, const float *b,
                               int64_t b_stride, const gemm_output *c, const lookahead *ahead) {
    if (cols <= LANES)
        panel(p, 1, rows, cols, depth, a, b, b_stride, c, ahead);
    else if (PANEL_VECTORS > 2 && cols <= 2 * LANES)
        panel(p, 2, rows, cols, depth, a, b, b_stride, c, ahead);
    else if (PANEL_VECTORS > 3 && cols <= 3 * LANES)
        panel(p, 3, rows, cols, depth, a, b, b_stride, c, ahead);
    else
        panel(p, PANEL_VECTORS, rows, cols, depth, a, b, b_stride, c, ahead);
}
