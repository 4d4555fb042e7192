#include "gemm/swapped.h"

#include "runtime/ranges.h"
#include "runtime/transpose.h"
#include "runtime/workspace.h"

enum { TASK_COLS = 48, MAX_IDLE_LANES = 6 };

typedef struct {
    precision precision;
    int64_t rows, cols, depth;
    matrix a, b;
    gemm_output c;
    float *packed_a;
} product;

bool swapping_pays(int64_t rows, int64_t cols, int64_t depth, matrix b, int threads) {
    bool moves_less = b.col_stride != 1 && min64(cols, depth) >= 2 * rows;
    return moves_less && round_up(rows, LANES) - rows <= MAX_IDLE_LANES && cols >= 2 * threads * TASK_COLS;
}

static void pack_panel(const void *context, int64_t task, UNUSED void *scratch) {
    const product *p = context;
    int64_t first = task * PANEL_COLS;
    gemm_pack(p->precision, p->depth, min64(PANEL_COLS, p->rows - first), transposed(submatrix(p->a, first, 0)),
              p->packed_a + gemm_packed_floats(p->precision, p->depth, first));
}

static void multiply_columns(const void *context, int64_t task, void *scratch) {
    const product *p = context;
    int64_t first = task * TASK_COLS, count = min64(TASK_COLS, p->cols - first), stride = round_up(p->rows, LANES);
    float *swapped = scratch, *block = swapped + TASK_COLS * stride;
    int64_t next = min64(TASK_COLS, p->cols - first - count);
    gemm_packed_ahead(p->precision, count, stride, p->depth, transposed(submatrix(p->b, 0, first)), p->packed_a,
                      (gemm_output){.data = swapped, .stride = stride},
                      floats_ahead(submatrix(p->b, 0, first + count).data, next * p->b.col_stride));
    transpose_block(count, p->rows, swapped, stride, block, TASK_COLS);
    gemm_store_sum(p->rows, count, row_major(block, TASK_COLS), 1, 0, suboutput(p->c, 0, first));
}

status gemm_swapped(precision rounding, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b, gemm_output c,
                    int threads) {
    float *packed_a = workspace_acquire(sizeof(float) * gemm_packed_floats(rounding, depth, rows));
    product p = {rounding, rows, cols, depth, a, b, c, packed_a};
    if (!p.packed_a)
        return STATUS_NO_MEMORY;
    status result = parallel_for(threads_for(0.5 * rows * depth), ceil_div(rows, PANEL_COLS), pack_panel, &p, 0);
    if (result == STATUS_OK)
        result = parallel_for(threads, ceil_div(cols, TASK_COLS), multiply_columns, &p,
                              sizeof(float) * 2 * TASK_COLS * round_up(rows, LANES));
    workspace_release(p.packed_a);
    return result;
}
