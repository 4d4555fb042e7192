/* An online softmax (Milakov and Gimelshein, 2018): when a block of keys raises a query's maximum, the sums so far are
   scaled down to match. y is divided by the sum of the weights at the end. */
#include "attention/scores.h"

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

/* Turns ROWS rows of q·kᵀ into scores, and updates their maxima. The maxima ignore NaN, which still reaches the sum. */
INLINE void make_scores(const tile *t, int64_t top, float *rows, float maxima[ROWS]) {
    const scoring s = scoring_of(t, top);
    vec best[ROWS], scores[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++)
        best[i] = vec_splat(maxima[i]);
    for (int64_t j = 0; j < t->cols; j += LANES) {
        load_scores(&s, rows, t->stride, j, scores);
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            vec_store(rows + i * t->stride + j, scores[i]);
            best[i] = vec_running_max(scores[i], best[i]);
        }
    }
    UNROLL
    for (int i = 0; i < ROWS; i++)
        maxima[i] = vec_max_lane(best[i]);
}

/* Turns ROWS rows of scores into unnormalised weights, and sets `sums` to their sums before dropout. */
INLINE void make_weights(const tile *t, float *rows, const float maxima[ROWS], const uint16_t *bits[ROWS],
                         float sums[ROWS]) {
    vec totals[ROWS] = {0};
    for (int64_t j = 0, n = 0; j < t->cols; j += LANES, n++) {
        vec weights[ROWS];
        UNROLL
        for (int i = 0; i < ROWS; i++)
            weights[i] = vec_exp_negative(vec_load(rows + i * t->stride + j) - maxima[i]);
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            totals[i] += weights[i];
            vec_store(rows + i * t->stride + j, bits[0] ? vec_where_bits(bits[i][n], weights[i]) : weights[i]);
        }
    }
    UNROLL
    for (int i = 0; i < ROWS; i++)
        sums[i] = vec_sum(totals[i]);
}

/* Each stage covers all the rows before the next starts, which hides the latency of each row's results. */
static void advance_softmax(const tile *t, float *products, dropout_bits keep) {
    const attention_arrays *a = t->group->arrays;
    softmax_state *states = (softmax_state *)a->statistics + row_number(t, 0);
    float maxima[TILE_QUERIES] = {0}, decays[TILE_QUERIES] = {0}, sums[TILE_QUERIES];
    for (int64_t i = 0; i < t->rows; i++)
        maxima[i] = states[i].max;
    for (int64_t top = 0; top < t->rows; top += ROWS)
        make_scores(t, top, products + top * t->stride, maxima + top);
    for (int64_t top = 0; top < t->rows; top += ROWS) {
        const uint16_t *bits[ROWS];
        rows_of_bits(t, keep, top, bits);
        make_weights(t, products + top * t->stride, maxima + top, bits, sums + top);
        prefetch_next_head(t, top, a->q, a->k);
        prefetch_next_head(t, top, a->y, a->v);
    }
    if (t->first_key > 0) {
        for (int64_t i = 0; i < t->rows; i++)
            decays[i] = states[i].max - maxima[i];
        for (int64_t i = 0; i < t->rows; i += LANES)
            vec_store(decays + i, vec_exp_negative(vec_load(decays + i)));
        for (int64_t i = 0; i < t->rows; i++) {
            scale_row(queries_of(t, a->y) + i * a->y.step_stride, t->group->plan->width, decays[i]);
            sums[i] += states[i].sum * decays[i];
        }
    }
    for (int64_t i = 0; i < t->rows; i++)
        states[i] = (softmax_state){maxima[i], sums[i]};
}

static void attend(const head_group *g, range queries, range keys, float *scratch) {
    const attention_arrays *a = g->arrays;
    int64_t width = g->plan->width, count = keys.end - keys.begin;
    int64_t operand_size = operand_floats(BLOCK_KEYS, width);
    float *products = scratch, *buffers = products + TILE_FLOATS, *words = buffers + 2 * operand_size;
    product_settings settings = product_settings_for(g, words + dropout_floats());
    operand k = operand_of(settings, transposed(keys_of(g, a->k, keys)), width, count, buffers);
    operand v = operand_of(settings, keys_of(g, a->v, keys), count, width, buffers + operand_size);
    for (int64_t head = g->heads.begin; head < g->heads.end; head++)
        for (int64_t query = queries.begin; query < queries.end; query += TILE_QUERIES) {
            tile t = tile_at(g, head, (range){query, queries.end}, keys);
            if (t.cols > 0) {
                score_products(&t, a->q, &k, products);
                advance_softmax(&t, products, dropout_bits_of(&t, false, words));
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
    range unpadded = {all.begin, min64(all.end, g.queries)};
    int64_t seen = keys_seen(&g, unpadded);
    softmax_state *states = (softmax_state *)a->statistics + g.sample * p->heads * p->queries;
    for (int64_t head = g.heads.begin; head < g.heads.end; head++) {
        clear_steps(a->y, g.sample, head, seen > 0 ? (range){unpadded.end, all.end} : all, p->width);
        /* The maximum starts finite, so that score - max is -inf for a hidden key, and not NaN. */
        for (int64_t i = unpadded.begin; i < unpadded.end; i++)
            states[head * p->queries + i] = (softmax_state){-FLT_MAX, 0};
    }
    for (int64_t key = 0; key < seen; key += BLOCK_KEYS)
        attend(&g, unpadded, (range){key, min64(key + BLOCK_KEYS, seen)}, scratch);
    for (int64_t head = g.heads.begin; head < g.heads.end; head++)
        for (int64_t i = unpadded.begin; i < unpadded.end; i++) {
            float sum = states[head * p->queries + i].sum;
            scale_row(step_of(a->y, g.sample, head, i), p->width, sum == 0 ? 0 : p->dropout_scale / sum);
        }
}

status attention_forward(const attention_plan *p, const attention_arrays *arrays) {
    int threads = threads_for(attention_cycles(p, 2));
    int64_t groups = p->batch * p->key_heads;
    forward_pass f = {p, arrays, ceil_div(tasks_for(threads, groups * ceil_div(p->queries, PART_QUERIES)), groups)};
    size_t scratch = TILE_FLOATS + 2 * operand_floats(BLOCK_KEYS, p->width) + dropout_floats() +
                     pair_floats(TILE_QUERIES, max64(BLOCK_KEYS, p->width));
    return parallel_for(threads, groups * f.parts, run_task, &f, scratch * sizeof(float));
}
