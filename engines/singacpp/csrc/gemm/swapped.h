/* With few rows and a transposed b, as in the input gradient of a dense layer, it is cheaper to compute the transpose
   of c: then a is packed, and b, the large operand, is read in place. */
#pragma once
#include "gemm/gemm.h"

bool swapping_pays(int64_t rows, int64_t cols, int64_t depth, matrix b, int threads);

status gemm_swapped(precision rounding, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                    int threads);
