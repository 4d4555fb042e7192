#include "attention/tiles.h"

#include "runtime/transpose.h"

enum { FEW_USES = 4 };

head_group head_group_at(const attention_plan *p, const attention_arrays *a, int64_t number) {
    int64_t sample = number / p->key_heads, key_head = number % p->key_heads, size = p->heads / p->key_heads;
    head_group g = {p, a, sample, key_head, {key_head * size, (key_head + 1) * size}, p->queries, p->keys};
    if (a->query_lengths)
        g.queries = a->query_lengths[sample];
    if (a->key_lengths)
        g.keys = a->key_lengths[sample];
    return g;
}

void clear_steps(head_array array, int64_t sample, int64_t head, range steps, int64_t width) {
    for (int64_t i = steps.begin; i < steps.end; i++)
        for (int64_t j = 0; j < width; j += LANES)
            vec_store_first(step_of(array, sample, head, i) + j, vec_zero(), width - j);
}

/* How many columns are left without those at the end that the mask hides from all rows. */
static int64_t unmasked_columns(const tile *t) {
    const attention_arrays *a = t->group->arrays;
    int64_t cols = 0;
    for (int64_t row = a->mask.step_stride ? t->rows - 1 : 0; row >= 0 && cols < t->cols; row--) {
        const float *mask = mask_of(t, row);
        int64_t end = t->cols;
        while (a->mask_has_columns && end - LANES >= cols && !vec_bits(vec_load(mask + end - LANES) != -INFINITY))
            end -= LANES;
        while (end > cols && mask[a->mask_has_columns * (end - 1)] == -INFINITY)
            end--;
        cols = end;
    }
    return cols;
}

tile tile_at(const head_group *g, int64_t head, range queries, range keys) {
    tile t = {
        g, head, queries.begin, keys.begin, min64(TILE_QUERIES, queries.end - queries.begin), keys.end - keys.begin};
    t.cols = seen_by(&t, t.rows - 1);
    if (g->arrays->mask.data)
        t.cols = unmasked_columns(&t);
    return t;
}

operand as_rows(const float *first, int64_t stride, int64_t steps, int64_t width, int64_t uses, float *buffer) {
    if (uses <= FEW_USES && width % LANES == 0)
        return (operand){first, stride, false};
    int64_t padded = round_up(width, LANES);
    for (int64_t i = 0; i < steps; i++)
        for (int64_t j = 0; j < width; j += LANES)
            vec_store(buffer + i * padded + j, vec_load_first(first + i * stride + j, width - j));
    return (operand){buffer, padded, false};
}

operand as_columns(const float *first, int64_t stride, int64_t steps, int64_t width, int64_t uses, float *buffer) {
    if (uses <= FEW_USES)
        return (operand){first, stride, false};
    for (int64_t i = 0; steps % LANES && i < width; i++)
        vec_store(buffer + i * SCORE_STRIDE + steps / LANES * LANES, vec_zero());
    transpose_block(steps, width, first, stride, buffer, SCORE_STRIDE);
    return (operand){buffer, SCORE_STRIDE, true};
}

static void multiply(int64_t rows, int64_t cols, int64_t depth, matrix a, operand b, gemm_output c) {
    for (int64_t j = 0; j < cols; j += PANEL_COLS) {
        gemm_output out = suboutput(c, 0, j);
        gemm_panel(rows, min64(PANEL_COLS, cols - j), depth, &a, b.data + j, b.stride, &out, &(lookahead){0});
    }
}

void add_product(int64_t rows, int64_t width, int64_t steps, matrix a, operand b, float *c, int64_t c_stride) {
    multiply(rows, width, steps, a, b, (gemm_output){.data = c, .stride = c_stride, .addend = c});
}

/* The dot products of x with `count` >= 1 rows, one in each lane. */
INLINE vec dots_with_rows(const float *x, const float *rows, int64_t stride, int64_t count, int64_t width) {
    vec sums[LANES] = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        vec part = vec_load_first(x + j, width - j);
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (i < count)
                sums[i] = vec_fma(part, vec_load_first(rows + i * stride + j, width - j), sums[i]);
    }
    vec_transpose(sums);
    UNROLL
    for (int i = 1; i < LANES; i++)
        sums[0] += sums[i];
    return sums[0];
}

void dot_products(const tile *t, head_array array, operand b, float *products) {
    matrix a = row_major(queries_of(t, array), array.step_stride);
    int64_t width = t->group->plan->width;
    if (b.is_transposed) {
        multiply(t->rows, round_up(t->cols, LANES), width, a, b,
                 (gemm_output){.data = products, .stride = SCORE_STRIDE});
        return;
    }
    for (int64_t j = 0; j < t->cols; j += LANES)
        for (int64_t i = 0; i < t->rows; i++) {
            const float *x = submatrix(a, i, 0).data, *rows = b.data + j * b.stride;
            vec_store(products + i * SCORE_STRIDE + j, j + LANES <= t->cols
                                                           ? dots_with_rows(x, rows, b.stride, LANES, width)
                                                           : dots_with_rows(x, rows, b.stride, t->cols - j, width));
        }
}

double attention_cycles(const attention_plan *p, int products) {
    double scores = (double)(p->batch * p->heads) * (double)(p->queries + FEW_USES) * (double)p->keys;
    return scores * (1 + products * (double)p->width / 16);
}
