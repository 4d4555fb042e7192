/* What the two passes of attention share. Both take a block of keys at a time, lay it out for the products, and go
   through the queries of all the heads that read it, a tile at a time. Vectors lie along the keys. */
#pragma once
#include "api/attention.h"
#include "attention/products.h"
#include "runtime/ranges.h"
#include "tensor/philox.h"

enum {
    TILE_QUERIES = 16, /* few, so that a tile stays in L1 and follows the edge of a causal mask closely */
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

/* How one row's products become its scores. */
typedef struct {
    int64_t seen;
    float scale;
    const float *mask;
    bool mask_has_columns;
} scoring;

INLINE scoring scoring_of(const tile *t, int64_t row) {
    return (scoring){seen_by(t, row), t->group->plan->scale, mask_of(t, row), t->group->arrays->mask_has_columns};
}

/* The scores from column j on, where j < seen. Those past `seen` are -inf. */
INLINE vec scores_at(scoring s, const float *products, int64_t j) {
    vec scores = vec_load(products + j) * s.scale;
    if (s.mask)
        scores += s.mask_has_columns ? vec_load_first(s.mask + j, s.seen - j) : vec_splat(*s.mask);
    if (__builtin_expect(j + LANES <= s.seen, 1))
        return scores;
    return vec_select(vec_first_lanes(s.seen - j), scores, vec_splat(-INFINITY));
}

/* A row's random words, in a buffer of philox_buffer_floats(BLOCK_KEYS), or NULL without dropout. */
INLINE const float *words_of(const tile *t, int64_t row, float *buffer) {
    const head_group *g = t->group;
    int64_t first = row_number(t, row) * g->plan->keys + t->first_key;
    return g->plan->threshold ? philox_words(g->arrays->draw, first, seen_by(t, row), buffer) : NULL;
}

/* Sets a row of a tile to 0 from the first whole vector past `seen` up to `cols`. */
INLINE void clear_unseen(float *row, int64_t seen, int64_t cols) {
    for (int64_t j = round_up(seen, LANES); j < cols; j += LANES)
        vec_store(row + j, vec_zero());
}

/* The floats that an operand of up to `steps` steps of one head may need. */
INLINE int64_t operand_floats(int64_t steps, int64_t width) { return steps * round_up(width, LINE_FLOATS); }

/* Some keys of a group, from an array like k. */
INLINE matrix keys_of(const head_group *g, head_array array, range keys) {
    return row_major(step_of(array, g->sample, g->key_head, keys.begin), array.step_stride);
}

/* Fills a tile with the dot products of its rows of an array like q with the keys of b, up to a whole vector. */
void score_products(const tile *t, head_array array, const operand *b, float *products);

/* Adds a tile's values times the keys of b to its rows of an array like q. The first block of keys sets them. */
void add_to_queries(const tile *t, const float *values, const operand *b, head_array array);

/* Asks for one step of the head after this one. Steps of a head lie too far apart for the hardware to foresee. */
INLINE void prefetch_next_head(head_array array, int64_t sample, int64_t head, int64_t step, int64_t width) {
    uintptr_t row = (uintptr_t)step_of(array, sample, head, step) + sizeof(float) * array.head_stride;
    for (int64_t j = 0; j < width; j += LINE_FLOATS)
        __builtin_prefetch((const void *)(row + sizeof(float) * j), 0, 2);
}

/* About how long one thread takes for a pass that has `products` products. */
double attention_cycles(const attention_plan *plan, int products);
