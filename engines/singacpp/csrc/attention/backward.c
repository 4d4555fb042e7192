/* The weights are made again from the scores and each query's saved maximum and sum (Dao and others, 2022).

   A task owns the gradients that it adds to. With enough key heads, each has one whole. Otherwise some tasks have a
   part of dq and others a part of dk and dv, and both make the weights. */
#include "attention/tiles.h"
#include "runtime/ranges.h"

typedef struct {
    const attention_plan *plan;
    const attention_arrays *arrays;
    const attention_gradients *gradients;
    int64_t query_parts, key_parts; /* both 0 if tasks have whole key heads */
} backward_pass;

INLINE float dot(const float *a, const float *b, int64_t width) {
    vec sum = vec_zero();
    for (int64_t j = 0; j < width; j += LANES)
        sum = vec_fma(vec_load_first(a + j, width - j), vec_load_first(b + j, width - j), sum);
    return vec_sum(sum);
}

/* On entry, `weights` has a row of q·kᵀ and `slopes` one of dy·vᵀ. They become the weights after dropout, and the
   gradient of q·kᵀ. `mean` is the mean gradient of the weights, each counted by its size: dy·y. */
INLINE void differentiate_row(const attention_plan *p, scoring s, softmax_state state, float mean, const float *words,
                              float *weights, float *slopes) {
    float inverse = state.sum == 0 ? 0 : 1 / state.sum;
    /* Where one key has all the weight, the scores have no gradient, and `slope - mean` would be mere rounding. */
    float gain = state.sum == 1 ? 0 : s.scale;
    uint32_t threshold = p->threshold;
    vec kept_scale = vec_splat(p->kept_scale);
    for (int64_t j = 0; j < s.seen; j += LANES) {
        vec weight = vec_exp_negative(scores_at(s, weights, j) - state.max) * inverse, slope = vec_load(slopes + j);
        if (words) {
            vec dropout = vec_where((uvec)vec_load(words + j) >= threshold, kept_scale);
            vec_store(weights + j, weight * dropout);
            slope *= dropout;
        } else {
            vec_store(weights + j, weight);
        }
        vec_store(slopes + j, weight * gain * (slope - mean));
    }
}

static void differentiate_softmax(const tile *t, head_array dy, float *weights, float *slopes, float *word_buffer) {
    const attention_plan *p = t->group->plan;
    const attention_arrays *a = t->group->arrays;
    const softmax_state *states = (const softmax_state *)a->statistics + row_number(t, 0);
    float means[TILE_QUERIES];
    for (int64_t i = 0; i < t->rows; i++)
        means[i] = dot(queries_of(t, dy) + i * dy.step_stride, queries_of(t, a->y) + i * a->y.step_stride, p->width);
    for (int64_t i = 0; i < t->rows; i++, weights += SCORE_STRIDE, slopes += SCORE_STRIDE) {
        scoring s = scoring_of(t, i);
        if (p->threshold)
            differentiate_row(p, s, states[i], means[i], words_of(t, i, word_buffer), weights, slopes);
        else
            differentiate_row(p, s, states[i], means[i], NULL, weights, slopes);
        clear_unseen(weights, s.seen, t->cols);
        clear_unseen(slopes, s.seen, t->cols);
    }
}

/* A block of dk or dv += the transpose of a tile times its rows of q or dy. */
static void add_to_keys(const tile *t, const float *values, head_array rows, head_array gradient, float *buffer) {
    const head_group *g = t->group;
    operand b = as_rows(queries_of(t, rows), rows.step_stride, t->rows, g->plan->width, t->cols, buffer);
    add_product(t->cols, g->plan->width, t->rows, transposed(row_major(values, SCORE_STRIDE)), b,
                step_of(gradient, g->sample, g->key_head, t->first_key), gradient.step_stride);
}

static void add_block(const head_group *g, const attention_gradients *d, range queries, range keys, float *scratch) {
    const attention_arrays *a = g->arrays;
    int64_t width = g->plan->width, count = keys.end - keys.begin, uses = (g->heads.end - g->heads.begin) * g->queries;
    int64_t room = operand_floats(width);
    float *weights = scratch, *slopes = weights + TILE_FLOATS, *buffers = slopes + TILE_FLOATS,
          *words = buffers + 4 * room;
    const float *k = step_of(a->k, g->sample, g->key_head, keys.begin),
                *v = step_of(a->v, g->sample, g->key_head, keys.begin);
    operand k_columns = as_columns(k, a->k.step_stride, count, width, uses, buffers);
    operand v_columns = as_columns(v, a->v.step_stride, count, width, uses, buffers + room);
    operand k_rows = as_rows(k, a->k.step_stride, d->dq.data ? count : 0, width, uses, buffers + 2 * room);
    for (int64_t head = g->heads.begin; head < g->heads.end; head++)
        for (int64_t query = queries.begin; query < queries.end; query += TILE_QUERIES) {
            tile t = tile_at(g, head, (range){query, queries.end}, keys);
            if (t.cols == 0)
                continue;
            dot_products(&t, a->q, k_columns, weights);
            dot_products(&t, d->dy, v_columns, slopes);
            differentiate_softmax(&t, d->dy, weights, slopes, words);
            if (d->dq.data)
                add_product(t.rows, width, t.cols, row_major(slopes, SCORE_STRIDE), k_rows, queries_of(&t, d->dq),
                            d->dq.step_stride);
            if (d->dk.data) {
                add_to_keys(&t, slopes, a->q, d->dk, buffers + 3 * room);
                add_to_keys(&t, weights, d->dy, d->dv, buffers + 3 * room);
            }
        }
}

static void run_task(const void *context, int64_t task, void *scratch) {
    const backward_pass *b = context;
    const attention_plan *p = b->plan;
    attention_gradients d = *b->gradients;
    range queries = {0, p->queries}, keys = {0, p->keys};
    if (b->query_parts + b->key_parts > 0) {
        int64_t part = next_digit(&task, b->query_parts + b->key_parts);
        if (part < b->query_parts)
            queries = split_range(p->queries, TILE_QUERIES, b->query_parts, part), d.dk.data = NULL;
        else
            keys = split_range(p->keys, BLOCK_KEYS, b->key_parts, part - b->query_parts), d.dq.data = NULL;
    }
    head_group g = head_group_at(p, b->arrays, task);
    for (int64_t head = g.heads.begin; d.dq.data && head < g.heads.end; head++)
        clear_steps(d.dq, g.sample, head, queries, p->width);
    if (d.dk.data) {
        clear_steps(d.dk, g.sample, g.key_head, keys, p->width);
        clear_steps(d.dv, g.sample, g.key_head, keys, p->width);
    }
    queries.end = min64(queries.end, g.queries);
    keys.end = min64(keys.end, keys_seen(&g, queries));
    for (int64_t key = keys.begin; key < keys.end; key += BLOCK_KEYS)
        add_block(&g, &d, queries, (range){key, min64(key + BLOCK_KEYS, keys.end)}, scratch);
}

status attention_backward(const attention_plan *p, const attention_arrays *arrays,
                          const attention_gradients *gradients) {
    int threads = threads_for(attention_cycles(p, 5));
    int64_t groups = p->batch * p->key_heads;
    backward_pass b = {p, arrays, gradients, 0, 0};
    /* Parts take seven products where whole heads take five. */
    if (7 * groups < 5 * round_up(groups, threads)) {
        int64_t parts = ceil_div(4 * threads, groups);
        b.query_parts = gradients->dq.data ? min64(parts, ceil_div(p->queries, 2 * TILE_QUERIES)) : 0;
        b.key_parts = gradients->dk.data ? min64(parts, ceil_div(p->keys, BLOCK_KEYS)) : 0;
    }
    size_t scratch = 2 * TILE_FLOATS + 4 * operand_floats(p->width) + philox_buffer_floats(BLOCK_KEYS);
    return parallel_for(threads, groups * max64(1, b.query_parts + b.key_parts), run_task, &b, scratch * sizeof(float));
}
