/* The matrix products of attention: a few rows times an operand that is packed once and used many times. */
#pragma once
#include "gemm/gemm.h"

enum { FEW_USES = 4 }; /* packing an operand does not pay for this many rows or fewer */

/* What a task's products have in common. */
typedef struct {
    precision precision;
    int64_t uses; /* how many rows each operand is multiplied by */
    float *pairs; /* in bfloat16, a buffer of pair_floats() for the left side of any product */
} product_settings;

/* The floats that a left side of up to this size, or its transpose, needs as bfloat16 pairs. */
INLINE int64_t pair_floats(int64_t rows, int64_t depth) { return unaliased_stride(rows) * unaliased_stride(depth); }

/* The right side of a product. */
typedef struct {
    product_settings settings;
    matrix source;
    int64_t depth, cols;
    const float *packed; /* NULL if the source is read in place, in float32 */
} operand;

/* Packs `source` into `buffer` if that pays. `buffer` needs depth · round_up(cols, LANES) floats. */
operand operand_of(product_settings settings, matrix source, int64_t depth, int64_t cols, float *buffer);

/* c = a times b[depth.begin : depth.end][0 : cols]. Column 0 of a meets row depth.begin of b, which must be even.

   If b is a transposed matrix, c must have no addend, and each row of c may be written up to a whole vector. */
void multiply(int64_t rows, int64_t cols, range depth, matrix a, const operand *b, gemm_output c);
