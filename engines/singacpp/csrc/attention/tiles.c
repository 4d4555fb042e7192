#include "attention/tiles.h"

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

/* The tile's column count, without the trailing columns that the mask hides from all its rows. */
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
    int64_t rows = min64(TILE_QUERIES, queries.end - queries.begin), cols = keys.end - keys.begin;
    tile t = {g, head, queries.begin, keys.begin, rows, cols, unaliased_stride(cols)};
    t.cols = seen_by(&t, t.rows - 1);
    if (g->arrays->mask.data)
        t.cols = unmasked_columns(&t);
    return t;
}

void score_products(const tile *t, head_array array, const operand *b, float *products) {
    matrix a = row_major(queries_of(t, array), array.step_stride);
    int64_t cols = b->packed ? round_up(t->cols, LANES) : t->cols;
    multiply(t->rows, cols, (range){0, b->depth}, a, b, (gemm_output){.data = products, .stride = t->stride});
}

void add_to_queries(const tile *t, const float *values, const operand *b, head_array array) {
    float *rows = queries_of(t, array);
    gemm_output c = {.data = rows, .stride = array.step_stride, .addend = t->first_key > 0 ? rows : NULL};
    multiply(t->rows, b->cols, (range){0, t->cols}, row_major(values, t->stride), b, c);
}

double attention_cycles(const attention_plan *p, int products) {
    double scores = (double)(p->batch * p->heads) * (double)(p->queries + FEW_USES) * (double)p->keys;
    return scores * (1 + products * (double)p->width / 16);
}
