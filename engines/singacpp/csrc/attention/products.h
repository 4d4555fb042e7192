/* The products of attention: a few rows times an operand that is packed once, and used many times, whole or in part. */
#pragma once
#include "gemm/gemm.h"

enum { FEW_USES = 4 }; /* rows that cannot pay for packing what they are multiplied by */

/* What a task's products have in common. */
typedef struct {
    precision precision;
    int64_t uses; /* how many rows each operand is multiplied by */
    float *pairs; /* in bfloat16, room for the left side of any product: see pair_floats */
} multiplier;

/* Enough for a left side of up to this size, or for its transpose. */
INLINE int64_t pair_floats(int64_t rows, int64_t depth) { return unaliased_stride(rows) * unaliased_stride(depth); }

/* The right side of a product. */
typedef struct {
    multiplier how;
    matrix source;
    int64_t depth, cols;
    const float *packed; /* NULL if the source is read where it lies, in float32 */
} operand;

/* `buffer` needs depth · round_up(cols, LANES) floats. */
operand operand_of(multiplier how, matrix source, int64_t depth, int64_t cols, float *buffer);

/* c = a times the first `cols` columns of the rows `depth` of b. Column 0 of a goes with the first of those rows, which
   is even.

   If b is a transposed matrix, c must have no addend, and its rows may be set up to a whole vector. */
void multiply(int64_t rows, int64_t cols, range depth, matrix a, const operand *b, gemm_output c);
