/* What the two passes of attention share. Both take one block of keys at a time and pack it. They then go through the
   queries of all the heads that read those keys, one tile at a time. Vectors lie along the keys. */
#pragma once
#include "api/attention.h"
#include "attention/products.h"
#include "runtime/ranges.h"
#include "runtime/vector_math.h"

enum {
    TILE_QUERIES = 16,    /* few, so that a tile stays in L1 and follows the edge of a causal mask closely */
    ROWS = REGISTERS / 8, /* rows of a tile that are interleaved, to hide the latency of each */
    BLOCK_KEYS = 256,
    TILE_FLOATS = TILE_QUERIES * (BLOCK_KEYS + LINE_FLOATS),
    PART_QUERIES = 96, /* the fewest queries that repay a task for packing the keys again */
};

/* The state of one query's softmax. Its weights are exp(score - max) / sum, or all 0 if the sum is 0. */
typedef struct {
    float max, sum;
} softmax_state;

/* One key head of one sample. */
typedef struct {
    const attention_plan *plan;
    const attention_arrays *arrays;
    int64_t sample, key_head;
    range heads;           /* the query heads that read this key head */
    int64_t queries, keys; /* without padding */
} head_group;

head_group head_group_at(const attention_plan *plan, const attention_arrays *arrays, int64_t number);

/* How many keys at least one of these unpadded queries can see. */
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
    int64_t rows, cols; /* cols ends after the last key that any row sees; if it is 0, the tile can be skipped */
    int64_t stride;     /* of the rows of scores, which is the same throughout a block */
} tile;

/* The tile that starts at queries.begin. Neither range may include padding. */
tile tile_at(const head_group *group, int64_t head, range queries, range keys);

/* The tile's first row in an array with the shape of q. */
INLINE float *queries_of(const tile *t, head_array array) {
    return step_of(array, t->group->sample, t->head, t->first_query);
}

/* The index of a tile's row among all the queries of all heads and samples. */
INLINE int64_t row_number(const tile *t, int64_t row) {
    const attention_plan *p = t->group->plan;
    return (t->group->sample * p->heads + t->head) * p->queries + t->first_query + row;
}

/* How many of the tile's columns a row sees under the causal mask. */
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

INLINE product_settings product_settings_for(const head_group *g, float *pairs) {
    return (product_settings){g->plan->precision, (g->heads.end - g->heads.begin) * g->queries, pairs};
}

/* Some of a group's rows in an array with the shape of k, as a matrix. */
INLINE matrix keys_of(const head_group *g, head_array array, range keys) {
    return row_major(step_of(array, g->sample, g->key_head, keys.begin), array.step_stride);
}

/* products = the tile's rows of `array` times b, in whole vectors. `array` has the shape of q. */
void score_products(const tile *t, head_array array, const operand *b, float *products);

/* Adds `values` times b to the tile's rows of `array`, shaped like q. The first block of keys overwrites them. */
void add_to_queries(const tile *t, const float *values, const operand *b, head_array array);

INLINE void prefetch_steps(const float *first, int64_t stride, int64_t width) {
    for (int64_t j = 0; j < width; j += LINE_FLOATS) {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            __builtin_prefetch((const void *)((uintptr_t)first + sizeof(float) * (i * stride + j)), 0, 2);
    }
}

/* Prefetches ROWS steps of the next head, in arrays with the shapes of q and k. A head's steps lie too far apart for
   the hardware prefetcher. */
INLINE void prefetch_next_head(const tile *t, int64_t top, head_array like_q, head_array like_k) {
    const head_group *g = t->group;
    bool is_last = t->head + 1 == g->plan->heads;
    int64_t sample = g->sample + is_last, step = t->first_query + top;
    /* With several blocks of keys, the lines would be evicted again before they are used. */
    if (g->keys > BLOCK_KEYS || step >= g->keys || sample == g->plan->batch)
        return;
    prefetch_steps(step_of(like_q, sample, is_last ? 0 : t->head + 1, step), like_q.step_stride, g->plan->width);
    if (t->head + 1 == g->heads.end)
        prefetch_steps(step_of(like_k, sample, is_last ? 0 : g->key_head + 1, step), like_k.step_stride,
                       g->plan->width);
}

/* About how long one thread takes for a pass that has `products` products. */
double attention_cycles(const attention_plan *plan, int products);
