/* The innermost loops of a product that skips the zeros of a. A *strip* is up to STRIP_COLS columns of b and c, and a
   *slab* is up to STRIP_DEPTH steps of the depth. One row of a strip of c stays in registers, and each nonzero element
   of a adds a multiple of a row of b to it. So every multiply-add needs a load, and b must be in L1. */
#pragma once
#include "gemm/gemm.h"

enum {
    STRIP_VECTORS = LANES == 4 ? REGISTERS / 2 : 8, /* enough independent sums for all the multipliers */
    STRIP_COLS = STRIP_VECTORS * LANES,
    STRIP_DEPTH = STRIP_COLS <= 64 ? 64 : 48, /* of a slab of b, which fills at most 24 KB */
};

/* Bit k is set if element k of a row of a slab of a is not zero. */
typedef uint64_t row_mask;

/* `count` runs of `length` floats, `stride` apart. */
typedef struct {
    const float *start;
    int64_t count, length, stride;
} runs;

typedef struct {
    int64_t rows, cols, depth; /* 1 <= cols <= STRIP_COLS, and 1 <= depth <= STRIP_DEPTH */
    matrix a, b;               /* a is row-major */
    const row_mask *masks;
    gemm_output c;
    runs ahead;
} slab_product;

void find_nonzeros(int64_t rows, int64_t depth, matrix a, row_mask *masks);

/* `packed` has room for STRIP_DEPTH * STRIP_COLS floats. */
void multiply_slab(const slab_product *product, float *packed);
