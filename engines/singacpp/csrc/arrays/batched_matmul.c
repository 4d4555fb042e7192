/* Each small product runs whole on one thread. Large ones run one after another, each on all the threads. */
#include "arrays/cursor.h"
#include "gemm/gemm.h"
#include "runtime/ranges.h"

typedef struct {
    const batched_matmul_plan *plan;
    const float *a, *b;
    float *c;
} products;

static matrix matrix_at(const float *data, const matrix_stack *stack, int64_t index) {
    cursor c;
    cursor_start(&c, &stack->batch, index);
    return (matrix){data + c.offset, stack->row_stride, stack->col_stride};
}

static gemm_output output_at(const products *p, int64_t index) {
    return (gemm_output){.data = p->c + index * p->plan->rows * p->plan->cols, .stride = p->plan->cols};
}

static void multiply_range(const void *context, range batch, void *scratch) {
    const products *all = context;
    const batched_matmul_plan *p = all->plan;
    for (int64_t i = batch.begin; i < batch.end; i++)
        gemm_serial(p->precision, p->rows, p->cols, p->depth, matrix_at(all->a, &p->a, i), matrix_at(all->b, &p->b, i),
                    output_at(all, i), scratch);
}

static bool steps_by(const walk *w, int64_t stride) { return w->depth == 1 && w->loops[0].stride == stride; }

status batched_matmul(const batched_matmul_plan *p, const float *a, const float *b, float *c) {
    products all = {p, a, b, c};
    int64_t count = walk_length(&p->a.batch), rows = p->rows;
    /* If b is broadcast and the matrices of a are contiguous with each other, the batch is one tall product. */
    if (steps_by(&p->b.batch, 0) && steps_by(&p->a.batch, rows * p->a.row_stride))
        rows *= count, count = 1;
    double cycles = gemm_cycles(rows, p->cols, p->depth);
    int threads = threads_for(cycles * (double)count);
    if (count > 1 && (count % threads == 0 || count > 4 * threads || threads_for(cycles) < threads))
        return parallel_ranges(count, 1, cycles + 100, multiply_range, &all, gemm_scratch_bytes());
    status result = STATUS_OK;
    for (int64_t i = 0; i < count && result == STATUS_OK; i++)
        result = gemm(p->precision, rows, p->cols, p->depth, matrix_at(a, &p->a, i), matrix_at(b, &p->b, i),
                      output_at(&all, i));
    return result;
}
