/* Products that skip zeros. A relu leaves half or more of its outputs, and of their gradients, at zero. */
#pragma once
#include "gemm/gemm.h"

typedef enum { NEITHER_SPARSE, A_SPARSE, B_SPARSE } sparse_operand;

enum { SPARSE_SCRATCH_FLOATS = 128 * 1024 };

/* Samples both operands, and returns the one whose zeros are worth skipping. Skipping is always in float32. */
sparse_operand find_sparse_operand(precision p, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b);

/* The product, or a block of it, on the calling thread. Zero times an infinity or a NaN is still NaN. */
void gemm_sparse(sparse_operand sparse, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                 void *scratch);
