/* What the two passes of attention share. Both take a block of keys at a time, lay it out for the products, and go
   through the queries of all the heads that read it, a tile at a time. Vectors lie along the keys. */
#pragma once
#include "api/attention.h"
#include "attention/products.h"
#include "runtime/ranges.h"
#include "runtime/vector_math.h"

enum {
    TILE_QUERIES = 16,    /* few, so that a tile stays in L1 and follows the edge of a causal mask closely */
    ROWS = REGISTERS / 8, /* of a tile that are worked on side by side, since each is one long chain of steps */
    BLOCK_KEYS = 256,
    TILE_FLOATS = TILE_QUERIES * (BLOCK_KEYS + LINE_FLOATS),
    PART_QUERIES = 96, /* the fewest for which a task lays out the keys anew */
};

/* What is kept of a query's softmax. Its weights are exp(score - max) / sum, or all 0 if the sum is. */
typedef struct {
    float max, sum;
} softmax_state;

/* One key head of one sample. */
typedef struct {
    const attention_plan *plan;
    const attention_arrays *arrays;
    int64_t sample, key_head;
    range heads;           /* those that read it */
    int64_t queries, keys; /* how many are real */
} head_group;

head_group head_group_at(const attention_plan *plan, const attention_arrays *arrays, int64_t number);

/* How many keys any of these real queries can see. */
INLINE int64_t keys_seen(const head_group *g, range queries) {
    return queries.begin >= queries.end ? 0 : g->plan->causal ? g->keys - (g->queries - queries.end) : g->keys;
}

INLINE float *step_of(head_array array, int64_t sample, int64_t head, int64_t step) {
    return array.data + sample * array.sample_stride + head * array.head_stride + step * array.step_stride;
}

/* Sets some steps of one head to 0. */
void clear_steps(head_array array, int64_t sample, int64_t head, range steps, int64_t width);

/* The scores of some queries of one head with the first keys of a block. */
typedef struct {
    const head_group *group;
    int64_t head, first_query, first_key;
    int64_t rows, cols; /* none of the queries sees a later key of the block; with 0 columns, the tile can be skipped */
    int64_t stride;     /* of the rows of scores, which is the same throughout a block */
} tile;

/* The tile that starts at the first of `queries`. All queries and keys are real. */
tile tile_at(const head_group *group, int64_t head, range queries, range keys);

/* The tile's first row in an array like q. */
INLINE float *queries_of(const tile *t, head_array array) {
    return step_of(array, t->group->sample, t->head, t->first_query);
}

/* The number of a row among all the queries of all heads. */
INLINE int64_t row_number(const tile *t, int64_t row) {
    const attention_plan *p = t->group->plan;
    return (t->group->sample * p->heads + t->head) * p->queries + t->first_query + row;
}

/* How many of the tile's columns causality leaves to a row. */
INLINE int64_t seen_by(const tile *t, int64_t row) {
    const head_group *g = t->group;
    int64_t last = t->first_query + row + g->keys - g->queries;
    return g->plan->causal ? clamp64(last + 1 - t->first_key, 0, t->cols) : t->cols;
}

/* A row's part of the mask, or NULL. */
INLINE const float *mask_of(const tile *t, int64_t row) {
    const attention_arrays *a = t->group->arrays;
    if (!a->mask.data)
        return NULL;
    return step_of(a->mask, t->group->sample, t->head, t->first_query + row) + a->mask_has_columns * t->first_key;
}

/* The floats that an operand of up to `steps` steps of one head may need. */
INLINE int64_t operand_floats(int64_t steps, int64_t width) { return steps * round_up(width, LINE_FLOATS); }

INLINE multiplier multiplier_for(const head_group *g, float *pairs) {
    return (multiplier){g->plan->precision, (g->heads.end - g->heads.begin) * g->queries, pairs};
}

/* Some keys of a group, from an array like k. */
INLINE matrix keys_of(const head_group *g, head_array array, range keys) {
    return row_major(step_of(array, g->sample, g->key_head, keys.begin), array.step_stride);
}

/* Fills a tile with the dot products of its rows of an array like q with the keys of b, up to a whole vector. */
void score_products(const tile *t, head_array array, const operand *b, float *products);

/* Adds a tile's values times the keys of b to its rows of an array like q. The first block of keys sets them. */
void add_to_queries(const tile *t, const float *values, const operand *b, head_array array);

INLINE void prefetch_steps(const float *first, int64_t stride, int64_t width) {
    for (int64_t j = 0; j < width; j += LINE_FLOATS) {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            __builtin_prefetch((const void *)((uintptr_t)first + sizeof(float) * (i * stride + j)), 0, 2);
    }
}

/* Asks for ROWS steps of the next head, in an array like q and in one like k. A head's steps lie too far apart for the
   hardware to foresee. */
INLINE void prefetch_next_head(const tile *t, int64_t top, head_array like_q, head_array like_k) {
    const head_group *g = t->group;
    bool is_last = t->head + 1 == g->plan->heads;
    int64_t sample = g->sample + is_last, step = t->first_query + top;
    /* With several blocks of keys, the lines would be gone again before their turn. */
    if (g->keys > BLOCK_KEYS || step >= g->keys || sample == g->plan->batch)
        return;
    prefetch_steps(step_of(like_q, sample, is_last ? 0 : t->head + 1, step), like_q.step_stride, g->plan->width);
    if (t->head + 1 == g->heads.end)
        prefetch_steps(step_of(like_k, sample, is_last ? 0 : g->key_head + 1, step), like_k.step_stride,
                       g->plan->width);
}

/* About how long one thread takes for a pass that has `products` products. */
double attention_cycles(const attention_plan *plan, int products);
