/* A running softmax (Milakov and Gimelshein, 2018): each block of keys may raise a query's maximum, and then what has
   been summed so far is scaled down to match. y is divided by the sum at the end. */
#include "attention/tiles.h"

#include <float.h>

typedef struct {
    const attention_plan *plan;
    const attention_arrays *arrays;
    int64_t parts; /* of each head's queries */
} forward_pass;

INLINE void scale_row(float *row, int64_t width, float factor) {
    for (int64_t j = 0; j < width; j += LANES)
        vec_store_first(row + j, vec_load_first(row + j, width - j) * factor, width - j);
}

/* Turns a row's products into scores, and returns the highest. NaN is passed over, and comes back in the sum. */
INLINE float make_scores(scoring s, float *row) {
    vec best = vec_splat(-INFINITY);
    for (int64_t j = 0; j < s.seen; j += LANES) {
        vec scores = scores_at(s, row, j);
        vec_store(row + j, scores);
        best = vec_higher(scores, best);
    }
    return vec_highest(best);
}

/* Turns a row's scores into weights that are yet to be divided, and returns their sum before dropout. */
INLINE float make_weights(float *row, int64_t seen, float max, const float *words, uint32_t threshold) {
    vec sum = vec_zero();
    for (int64_t j = 0; j < seen; j += LANES) {
        vec weights = vec_exp_negative(vec_load(row + j) - max);
        sum += weights;
        vec_store(row + j, words ? vec_where((uvec)vec_load(words + j) >= threshold, weights) : weights);
    }
    return vec_sum(sum);
}

/* With one block of keys, the next head comes soon enough to be worth fetching. */
INLINE void prefetch_step(const tile *t, int64_t step) {
    const head_group *g = t->group;
    const attention_arrays *a = g->arrays;
    if (g->keys > BLOCK_KEYS || step >= g->keys)
        return;
    prefetch_next_head(a->q, g->sample, t->head, step, g->plan->width);
    prefetch_next_head(a->y, g->sample, t->head, step, g->plan->width);
    prefetch_next_head(a->k, g->sample, g->key_head, step, g->plan->width);
    prefetch_next_head(a->v, g->sample, g->key_head, step, g->plan->width);
}

/* Each step goes over all the rows before the next starts, so that no row waits for its own results. */
static void advance_softmax(const tile *t, float *products, float *word_buffer) {
    const attention_plan *p = t->group->plan;
    const attention_arrays *a = t->group->arrays;
    softmax_state *states = (softmax_state *)a->statistics + row_number(t, 0);
    float decays[TILE_QUERIES + LANES] = {0};
    for (int64_t i = 0; i < t->rows; i++) {
        float max = make_scores(scoring_of(t, i), products + i * t->stride);
        max = max > states[i].max ? max : states[i].max;
        decays[i] = states[i].max - max;
        states[i].max = max;
    }
    for (int64_t i = 0; i < t->rows; i += LANES)
        vec_store(decays + i, vec_exp_negative(vec_load(decays + i)));
    for (int64_t i = 0; i < t->rows; i++) {
        float *row = products + i * t->stride;
        int64_t seen = seen_by(t, i);
        float sum = p->threshold ? make_weights(row, seen, states[i].max, words_of(t, i, word_buffer), p->threshold)
                                 : make_weights(row, seen, states[i].max, NULL, 0);
        clear_unseen(row, seen, t->cols);
        prefetch_step(t, t->first_query + i);
        if (t->first_key > 0)
            scale_row(queries_of(t, a->y) + i * a->y.step_stride, p->width, decays[i]);
        states[i].sum = states[i].sum * decays[i] + sum;
    }
}

static void attend(const head_group *g, range queries, range keys, float *scratch) {
    const attention_arrays *a = g->arrays;
    int64_t width = g->plan->width, count = keys.end - keys.begin, uses = (g->heads.end - g->heads.begin) * g->queries;
    int64_t room = operand_floats(BLOCK_KEYS, width);
    float *products = scratch, *buffers = products + TILE_FLOATS, *words = buffers + 2 * room;
    operand k = operand_of(transposed(keys_of(g, a->k, keys)), width, count, uses, buffers);
    operand v = operand_of(keys_of(g, a->v, keys), count, width, uses, buffers + room);
    for (int64_t head = g->heads.begin; head < g->heads.end; head++)
        for (int64_t query = queries.begin; query < queries.end; query += TILE_QUERIES) {
            tile t = tile_at(g, head, (range){query, queries.end}, keys);
            if (t.cols > 0) {
                score_products(&t, a->q, &k, products);
                advance_softmax(&t, products, words);
                add_to_queries(&t, products, &v, a->y);
            } else if (keys.begin == 0) {
                clear_steps(a->y, g->sample, head, (range){query, query + t.rows}, width);
            }
        }
}

static void run_task(const void *context, int64_t task, void *scratch) {
    const forward_pass *f = context;
    const attention_plan *p = f->plan;
    const attention_arrays *a = f->arrays;
    range all = split_range(p->queries, TILE_QUERIES, f->parts, next_digit(&task, f->parts));
    head_group g = head_group_at(p, a, task);
    range real = {all.begin, min64(all.end, g.queries)};
    int64_t seen = keys_seen(&g, real);
    softmax_state *states = (softmax_state *)a->statistics + g.sample * p->heads * p->queries;
    for (int64_t head = g.heads.begin; head < g.heads.end; head++) {
        clear_steps(a->y, g.sample, head, seen > 0 ? (range){real.end, all.end} : all, p->width);
        /* The maximum starts finite, so that a hidden key's -inf less it is not NaN. */
        for (int64_t i = real.begin; i < real.end; i++)
            states[head * p->queries + i] = (softmax_state){-FLT_MAX, 0};
    }
    for (int64_t key = 0; key < seen; key += BLOCK_KEYS)
        attend(&g, real, (range){key, min64(key + BLOCK_KEYS, seen)}, scratch);
    for (int64_t head = g.heads.begin; head < g.heads.end; head++)
        for (int64_t i = real.begin; i < real.end; i++) {
            float sum = states[head * p->queries + i].sum;
            scale_row(step_of(a->y, g.sample, head, i), p->width, sum == 0 ? 0 : p->kept_scale / sum);
        }
}

status attention_forward(const attention_plan *p, const attention_arrays *arrays) {
    int threads = threads_for(attention_cycles(p, 2));
    int64_t groups = p->batch * p->key_heads;
    forward_pass f = {p, arrays, ceil_div(tasks_for(threads, groups * ceil_div(p->queries, PART_QUERIES)), groups)};
    size_t scratch = TILE_FLOATS + 2 * operand_floats(BLOCK_KEYS, p->width) + philox_buffer_floats(BLOCK_KEYS);
    return parallel_for(threads, groups * f.parts, run_task, &f, scratch * sizeof(float));
}
