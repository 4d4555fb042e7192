/* The products of attention: a few rows times an operand that is packed once and then used many times, whole or in
 * part. */
#pragma once
#include "gemm/gemm.h"

enum { FEW_USES = 4 }; /* rows that cannot pay for packing what they are multiplied by */

/* The right side of a product. */
typedef struct {
    matrix source;
    int64_t depth, cols;
    const float *packed; /* NULL if the source is read where it lies */
} operand;

/* An operand that `uses` rows will be multiplied by. `buffer` needs round_up(depth, LANES) · round_up(cols, LANES)
 * floats. */
operand operand_of(matrix source, int64_t depth, int64_t cols, int64_t uses, float *buffer);

/* c = a times the first `cols` columns of the rows `depth` of b. Column 0 of a goes with the first of those rows.

   If b is a transposed matrix, c must have no addend, and its rows may be set up to a whole vector. */
void multiply(int64_t rows, int64_t cols, range depth, matrix a, const operand *b, gemm_output c);
