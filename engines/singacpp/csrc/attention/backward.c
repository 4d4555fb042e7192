/* The attention weights are recomputed from the scores and each query's saved maximum and sum (Dao and others, 2022).

   No two tasks add to the same gradient. With enough key heads, each task takes a whole one. Otherwise some tasks
   compute a part of dq, others compute a part of dk and dv, and both kinds recompute the weights. */
#include "attention/scores.h"

/* A band is a run of tiles that one product adds to dk and dv. A single tile would make that product too shallow. */
enum { BAND_TILES = 8, BAND_QUERIES = BAND_TILES * TILE_QUERIES };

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

/* The per-query factors of the softmax's gradient. */
typedef struct {
    float max, inverse; /* a weight is exp(score - max) · inverse */
    float gain;         /* inverse · the plan's scale */
    float mean;         /* the weighted mean of the weights' gradients, which equals dy·y */
} row_factors;

INLINE row_factors factors_of(const attention_plan *p, softmax_state state, const float *dy, const float *y) {
    float inverse = state.sum == 0 ? 0 : 1 / state.sum;
    /* If one key has all the weight, the scores' gradient is 0, and dweight - mean would be only rounding error. */
    return (row_factors){state.max, inverse, state.sum == 1 ? 0 : inverse * p->scale, dot(dy, y, p->width)};
}

/* On entry, `weights` has ROWS rows of q·kᵀ and `dscores` has as many of dy·vᵀ. On return they hold the weights after
   dropout, and the gradient of q·kᵀ. */
INLINE void differentiate_rows(const tile *t, int64_t top, const row_factors *f, dropout_bits keep, float *weights,
                               float *dscores) {
    const scoring s = scoring_of(t, top);
    const uint16_t *bits[ROWS];
    rows_of_bits(t, keep, top, bits);
    vec dropout_scale = vec_splat(t->group->plan->dropout_scale);
    for (int64_t j = 0, n = 0; j < t->cols; j += LANES, n++) {
        vec exps[ROWS];
        load_scores(&s, weights, t->stride, j, exps);
        UNROLL
        for (int i = 0; i < ROWS; i++)
            exps[i] = vec_exp_negative(exps[i] - f[i].max);
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            vec weight = exps[i] * f[i].inverse, dweight = vec_load(dscores + i * t->stride + j);
            if (keep.bits) {
                vec dropout = vec_where_bits(bits[i][n], dropout_scale);
                weight *= dropout, dweight *= dropout;
            }
            vec_store(weights + i * t->stride + j, weight);
            vec_store(dscores + i * t->stride + j, exps[i] * f[i].gain * (dweight - f[i].mean));
        }
    }
}

/* A task's operands and buffers for one block of keys. */
typedef struct {
    const head_group *group;
    const attention_gradients *gradients;
    range keys;
    operand k_columns, v_columns, k_rows;
    float *dk, *dv;           /* the sums so far, in rows of whole vectors */
    float *weights, *dscores; /* of a band */
    float *packed;            /* a band of q or dy */
    float *words;             /* random words for dropout */
} block;

static void differentiate_tile(const block *b, const tile *t, float *weights, float *dscores) {
    const attention_plan *p = t->group->plan;
    const attention_arrays *a = t->group->arrays;
    const softmax_state *states = (const softmax_state *)a->statistics + row_number(t, 0);
    const attention_gradients *d = b->gradients;
    score_products(t, a->q, &b->k_columns, weights);
    score_products(t, d->dy, &b->v_columns, dscores);
    row_factors factors[TILE_QUERIES] = {0};
    for (int64_t i = 0; i < t->rows; i++)
        factors[i] = factors_of(p, states[i], queries_of(t, d->dy) + i * d->dy.step_stride,
                                queries_of(t, a->y) + i * a->y.step_stride);
    dropout_bits keep = dropout_bits_of(t, true, b->words);
    for (int64_t top = 0; top < t->rows; top += ROWS) {
        differentiate_rows(t, top, factors + top, keep, weights + top * t->stride, dscores + top * t->stride);
        prefetch_next_head(t, top, a->q, a->k);
        prefetch_next_head(t, top, a->y, a->v);
        if (d->dq.data && d->dk.data) {
            prefetch_next_head(t, top, d->dq, d->dk);
            prefetch_next_head(t, top, d->dy, d->dv);
        }
    }
}

/* sums += the transpose of a band's `values` times the band's rows of q or dy. The keys in [reach[i], reach[i + 1]) are
   hidden from the tiles before tile i, so those tiles are skipped. */
static void add_to_keys(const block *b, matrix values, const int64_t *reach, int64_t queries, matrix rows,
                        float *sums) {
    int64_t width = b->group->plan->width, stride = round_up(width, LANES);
    product_settings settings = b->k_columns.settings;
    settings.uses = BLOCK_KEYS; /* in this product, the rows of the left side are keys */
    operand right = operand_of(settings, rows, queries, width, b->packed);
    for (range depth = {0, queries}; depth.begin < queries; depth.begin += TILE_QUERIES, reach++) {
        float *c = sums + reach[0] * stride;
        if (reach[1] > reach[0])
            multiply(reach[1] - reach[0], stride, depth, transposed(submatrix(values, depth.begin, reach[0])), &right,
                     (gemm_output){.data = c, .stride = stride, .addend = c});
    }
}

static void add_band(const block *b, int64_t head, range queries) {
    const head_group *g = b->group;
    const attention_gradients *d = b->gradients;
    int64_t reach[BAND_TILES + 1] = {0}, tiles = 0, count = queries.end - queries.begin;
    for (int64_t top = 0; top < count; top += TILE_QUERIES, tiles++) {
        tile t = tile_at(g, head, (range){queries.begin + top, queries.end}, b->keys);
        float *weights = b->weights + top * t.stride, *dscores = b->dscores + top * t.stride;
        reach[tiles + 1] = max64(reach[tiles], t.cols);
        if (t.cols > 0)
            differentiate_tile(b, &t, weights, dscores);
        for (int64_t j = round_up(t.cols, LANES); j < reach[tiles + 1]; j += LANES)
            for (int64_t i = 0; i < t.rows; i++)
                vec_store(weights + i * t.stride + j, vec_zero()), vec_store(dscores + i * t.stride + j, vec_zero());
        if (d->dq.data && t.cols > 0)
            add_to_queries(&t, dscores, &b->k_rows, d->dq);
        else if (d->dq.data && t.first_key == 0)
            clear_steps(d->dq, g->sample, head, (range){t.first_query, t.first_query + t.rows}, g->plan->width);
    }
    if (d->dk.data && reach[tiles] > 0) {
        int64_t stride = unaliased_stride(b->keys.end - b->keys.begin);
        matrix q = row_major(step_of(g->arrays->q, g->sample, head, queries.begin), g->arrays->q.step_stride);
        matrix dy = row_major(step_of(d->dy, g->sample, head, queries.begin), d->dy.step_stride);
        add_to_keys(b, row_major(b->dscores, stride), reach, count, q, b->dk);
        add_to_keys(b, row_major(b->weights, stride), reach, count, dy, b->dv);
    }
}

static void store_keys(const head_group *g, range keys, const float *sums, head_array gradient) {
    float *first = step_of(gradient, g->sample, g->key_head, keys.begin);
    for (int64_t i = 0, width = g->plan->width; i < keys.end - keys.begin; i++)
        for (int64_t j = 0; j < width; j += LANES, sums += LANES)
            vec_store_first(first + i * gradient.step_stride + j, vec_load(sums), width - j);
}

static int64_t block_floats(int64_t width) {
    return 5 * operand_floats(BLOCK_KEYS, width) + 2 * BAND_TILES * TILE_FLOATS + operand_floats(BAND_QUERIES, width) +
           dropout_floats() + pair_floats(BAND_QUERIES, max64(BLOCK_KEYS, width));
}

static void add_block(const head_group *g, const attention_gradients *d, range queries, range keys, float *scratch) {
    const attention_arrays *a = g->arrays;
    int64_t width = g->plan->width, count = keys.end - keys.begin;
    int64_t operand_size = operand_floats(round_up(count, LANES), width);
    block b = {g,
               d,
               keys,
               .dk = scratch + 3 * operand_size,
               .dv = scratch + 4 * operand_size,
               .weights = scratch + 5 * operand_size};
    b.dscores = b.weights + BAND_TILES * TILE_FLOATS;
    b.packed = b.dscores + BAND_TILES * TILE_FLOATS;
    b.words = b.packed + operand_floats(BAND_QUERIES, width);
    product_settings settings = product_settings_for(g, b.words + dropout_floats());
    b.k_columns = operand_of(settings, transposed(keys_of(g, a->k, keys)), width, count, scratch);
    b.v_columns = operand_of(settings, transposed(keys_of(g, a->v, keys)), width, count, scratch + operand_size);
    if (d->dq.data)
        b.k_rows = operand_of(settings, keys_of(g, a->k, keys), count, width, scratch + 2 * operand_size);
    memset(b.dk, 0, 2 * operand_size * sizeof(float));
    for (int64_t head = g->heads.begin; head < g->heads.end; head++)
        for (int64_t query = queries.begin; query < queries.end; query += BAND_QUERIES)
            add_band(&b, head, (range){query, min64(query + BAND_QUERIES, queries.end)});
    if (d->dk.data) {
        store_keys(g, keys, b.dk, d->dk);
        store_keys(g, keys, b.dv, d->dv);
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
    range unpadded = {queries.begin, clamp64(g.queries, queries.begin, queries.end)};
    int64_t seen = clamp64(keys_seen(&g, unpadded), keys.begin, keys.end);
    for (int64_t head = g.heads.begin; d.dq.data && head < g.heads.end; head++)
        clear_steps(d.dq, g.sample, head, seen > 0 ? (range){unpadded.end, queries.end} : queries, p->width);
    if (d.dk.data) {
        clear_steps(d.dk, g.sample, g.key_head, (range){seen, keys.end}, p->width);
        clear_steps(d.dv, g.sample, g.key_head, (range){seen, keys.end}, p->width);
    }
    for (int64_t key = keys.begin; key < seen; key += BLOCK_KEYS)
        add_block(&g, &d, unpadded, (range){key, min64(key + BLOCK_KEYS, seen)}, scratch);
}

status attention_backward(const attention_plan *p, const attention_arrays *arrays,
                          const attention_gradients *gradients) {
    int threads = threads_for(attention_cycles(p, 5));
    int64_t groups = p->batch * p->key_heads;
    backward_pass b = {p, arrays, gradients, 0, 0};
    /* Splitting a key head costs seven products instead of five, so it pays only if threads would otherwise be idle. */
    if (7 * groups < 5 * round_up(groups, threads)) {
        int64_t parts = ceil_div(4 * threads, groups);
        b.query_parts = gradients->dq.data ? min64(parts, ceil_div(p->queries, PART_QUERIES)) : 0;
        b.key_parts = gradients->dk.data ? min64(parts, ceil_div(p->keys, BLOCK_KEYS)) : 0;
    }
    size_t scratch = block_floats(p->width);
    return parallel_for(threads, groups * max64(1, b.query_parts + b.key_parts), run_task, &b, scratch * sizeof(float));
}
