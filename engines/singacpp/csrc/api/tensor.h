/* The operations behind singa.tensor, on row-major arrays. */
#pragma once
#include "api/runtime.h"

typedef enum {
    OP_ABS,
    OP_EXP,
    OP_LOG,
    OP_SIGMOID,
    OP_SIGN,
    OP_SQRT,
    OP_SQUARE,
    OP_TANH,
    OP_CLAMP,
    OP_ADD,
    OP_SUB,
    OP_RSUB,
    OP_MUL,
    OP_DIV,
    OP_RDIV,
    OP_POW,
    OP_LT,
    OP_LE,
    OP_GT,
    OP_GE,
    OP_AXPBY,
} elementwise_op;

/* y[i][j] = op(a[i][j], b[i * b_row_stride + j * b_col_stride]), where b_col_stride is 0 or 1. If b is NULL, the second
   operand is beta. y may be a. Unlike the layers, this keeps denormals. */
status elementwise(elementwise_op op, int64_t rows, int64_t cols, const float *a, const float *b, int64_t b_row_stride,
                   int64_t b_col_stride, float alpha, float beta, float *y);

typedef enum { REDUCE_SUM, REDUCE_ABS_SUM, REDUCE_SQUARE_SUM } reduce_op;

/* One sum for each row, or for each column, in double precision. The rows of x are `stride` apart. */
status reduce_rows(reduce_op op, int64_t rows, int64_t cols, const float *x, int64_t stride, float *y);
status reduce_columns(reduce_op op, int64_t rows, int64_t cols, const float *x, int64_t stride, float *y);

/* y[i] = table[ids[i]], for a table with the given strides. */
status gather_rows(int64_t count, int64_t width, const int32_t *ids, const float *table, int64_t row_stride,
                   int64_t col_stride, float *y);

/* Sets y[rows][width] to zeros, and adds values[i] to y[ids[i]] in order of i. */
status scatter_rows(int64_t count, int64_t rows, int64_t width, const int32_t *ids, const float *values, float *y);
