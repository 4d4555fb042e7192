// Attention in square tiles of scores, with a running softmax. No score is stored: the backward pass recomputes them.
//
// A work-group owns TILE steps of one head, and SLICE columns of their result. It walks over the tiles in which a query
// sees a key. The queries' gradient and those of the keys and values have separate kernels, so that no sum needs
// atomics.

#include "attention_products.h"
#include "philox.h"

typedef struct {
    int sample, head, row, column;
} Strides;

typedef struct {
    int heads, key_heads, queries, keys, width, causal;
    Strides mask, mask_tiles; // 0 along an axis that is broadcast
} Attention;

// A query's weights are exp(score - peak) · gain. A single log-sum-exp would lose its digits under a mask of -1e9.
typedef struct {
    float peak, gain;
} Softmax;

typedef struct {
    uint key_low, key_high, call, stream, offset_low, offset_high, threshold;
} Draw;

// Between the products, each row of the tile is cut into TEAM runs of RUN keys. The runs are numbered by `slot`, and a
// work-item takes ITEM_SLOTS of them: one on a GPU, and all on a CPU.
#define TEAM               (GROUP > TILE ? GROUP / TILE : 1)
#define RUN                (TILE / TEAM)
#define ITEM_SLOTS         (TILE * TEAM / GROUP)
#define FOR_SLOTS(s, slot) for (int s = 0, slot = ITEM_ID; s < ITEM_SLOTS; s++, slot += GROUP)
#define FOR_RUN(j)    \
    UNROLL_IF_SHARING \
    for (int j = 0; j < RUN; j++)

// The position of a work-group's current tile.
typedef struct {
    int sample, head, query, key;
    int column;                   // where the slice starts
    int query_length, key_length; // the sample's lengths, without padding
    int lead;                     // query i sees the keys up to i + lead
} Position;

FUNCTION int tiles_in(int steps) { return (steps + TILE - 1) / TILE; }

// The first tile of this work-group, which owns keys or queries. Under a causal mask, the work-groups with the most
// tiles to visit get the lowest numbers, so that they start first.
FUNCTION Position first_position(Attention op, bool owns_keys, GLOBAL const int *query_lengths,
                                 GLOBAL const int *key_lengths) {
    const int slices = (op.width + SLICE - 1) / SLICE, tiles = tiles_in(owns_keys ? op.keys : op.queries);
    const int heads = owns_keys ? op.key_heads : op.heads;
    const int tile = GROUP_ID / slices % tiles, head = GROUP_ID / slices / tiles;
    Position at;
    at.sample = head / heads;
    at.head = head % heads * (op.heads / heads);
    at.query = owns_keys ? 0 : (tiles - 1 - tile) * TILE;
    at.key = owns_keys ? tile * TILE : 0;
    at.column = GROUP_ID % slices * SLICE;
    at.query_length = query_lengths ? query_lengths[at.sample] : op.queries;
    at.key_length = key_lengths ? key_lengths[at.sample] : op.keys;
    at.lead = op.causal ? at.key_length - at.query_length : op.keys;
    return at;
}

// The tile's first query, counted over all samples and heads.
FUNCTION int first_query(Attention op, Position at) { return (at.sample * op.heads + at.head) * op.queries + at.query; }

FUNCTION Steps queries_at(Attention op, Position at) {
    const Steps steps = {first_query(op, at) * op.width, min(TILE, at.query_length - at.query), op.width};
    return steps;
}

FUNCTION Steps keys_at(Attention op, Position at) {
    const int head = at.sample * op.key_heads + at.head / (op.heads / op.key_heads);
    const Steps steps = {(head * op.keys + at.key) * op.width, min(TILE, at.key_length - at.key), op.width};
    return steps;
}

FUNCTION int offset_of(Strides strides, Position at, int row, int column) {
    return at.sample * strides.sample + at.head * strides.head + row * strides.row + column * strides.column;
}

// Whether any query of the tile may see any of its keys. `open_tiles` is null if there is no mask.
FUNCTION bool is_open(Attention op, Position at, GLOBAL const int *open_tiles) {
    if (at.query >= at.query_length || at.key >= at.key_length || at.key - at.lead >= at.query + TILE)
        return false;
    return !open_tiles || open_tiles[offset_of(op.mask_tiles, at, at.query / TILE, at.key / TILE)];
}

// These two advance `at` to the first open tile at or after it, and return whether there is one.

FUNCTION bool find_keys(Attention op, Position *at, GLOBAL const int *open_tiles) {
    while (at->key < at->key_length && !is_open(op, *at, open_tiles))
        at->key += TILE;
    return at->key < at->key_length;
}

FUNCTION bool find_queries(Attention op, Position *at, int end_head, GLOBAL const int *open_tiles) {
    while (at->head < end_head && !is_open(op, *at, open_tiles)) {
        at->query += TILE;
        if (at->query >= at->query_length) {
            at->query = 0;
            at->head++;
        }
    }
    return at->head < end_head;
}

// One slot's part of the tile.
typedef struct {
    int row, column;
    int cell; // where it starts in `tile`
    int seen; // the keys from this one on are hidden by the lengths or by causality
} Run;

FUNCTION Run run_of(Position at, int slot) {
    Run run;
    run.row = (uint)slot / TEAM;
    run.column = (uint)slot % TEAM * RUN;
    run.cell = run.row * PITCH + run.column;
    const int query = at.query + run.row;
    run.seen = query < at.query_length ? min(at.key_length - 1 - query, at.lead) + query + 1 - at.key - run.column : 0;
    return run;
}

// The score of the run's key j, which is below `run.seen`.
FUNCTION float score_of(float product, float scale, GLOBAL const float *mask, Attention op, Position at, Run run,
                        int j) {
    const float added = mask ? mask[offset_of(op.mask, at, at.query + run.row, at.key + run.column + j)] : 0.0f;
    return product * scale + added;
}

// Bit j says whether dropout keeps the run's key j. Scores are numbered in 64 bits, as a low and a high word.
FUNCTION uint kept_keys(Draw draw, Attention op, Position at, Run run) {
    if (draw.threshold == 0u || run.seen <= 0)
        return ~0u;
    const uint query = first_query(op, at) + run.row, keys = op.keys;
    const uint row_low = draw.offset_low + query * keys, low = row_low + at.key + run.column;
    const uint carries = (row_low < draw.offset_low ? 1u : 0u) + (low < row_low ? 1u : 0u);
    const uint high = draw.offset_high + mul_hi(query, keys) + carries;
    const uint first_block = (high << 30) + mul_hi(low, 1u << 30); // low / 4 would make a shift that Oclgrind lacks
    uint kept = 0u;
    for (int j = -(int)(low & 3u), n = 0; j < min(RUN, run.seen); j += 4, n++) {
        const uint block = first_block + n;
        uint words[4] = {block, (high >> 2) + (block < first_block ? 1u : 0u), draw.call, draw.stream};
        philox(words, draw.key_low, draw.key_high);
        uint bits = 0u;
        UNROLL
        for (int w = 0; w < 4; w++)
            bits |= (words[w] >= draw.threshold ? 1u : 0u) << w;
        kept |= j < 0 ? bits >> -j : bits << j;
    }
    return kept;
}

FUNCTION float dropped(float value, uint kept, int j, float gain) { return kept >> j & 1u ? value * gain : 0.0f; }

// Notes for each tile of the mask, whose shape is (matrices, rows, columns), whether it leaves any key visible.
KERNEL void find_open_tiles(GLOBAL const float *RESTRICT mask, int rows, int columns, GLOBAL int *RESTRICT open_tiles) {
    SHARED int found[GROUP];
    const int across = tiles_in(columns), down = tiles_in(rows);
    const int left = GROUP_ID % across * TILE, top = GROUP_ID / across % down * TILE, matrix = GROUP_ID / across / down;
    int open = 0;
    FOR_CELLS (row, TILE, column, TILE)
        if (top + row < rows && left + column < columns)
            open |= mask[(matrix * rows + top + row) * columns + left + column] != -INFINITY;
    found[ITEM_ID] = open;
    BARRIER();
    if (ITEM_ID == 0) {
        for (int item = 1; item < GROUP; item++)
            open |= found[item];
        open_tiles[GROUP_ID] = open;
    }
}

// `mask`, `open_tiles` and the lengths may be null. `gain` is dropout's 1 / (1 - rate).
KERNEL void attend(GLOBAL const Attention *RESTRICT plan, GLOBAL const float *RESTRICT q,
                   GLOBAL const float *RESTRICT k, GLOBAL const float *RESTRICT v, GLOBAL const float *RESTRICT mask,
                   GLOBAL const int *RESTRICT open_tiles, GLOBAL const int *RESTRICT query_lengths,
                   GLOBAL const int *RESTRICT key_lengths, float scale, float gain, uint key_low, uint key_high,
                   uint call, uint stream, uint offset_low, uint offset_high, uint threshold,
                   GLOBAL Softmax *RESTRICT softmaxes, GLOBAL float *RESTRICT y) {
    SHARED floatv tile[TILE * PITCH / VECTOR], chunk[CHUNK_SIZE / VECTOR];
    SHARED float by_slot[TILE * TEAM], factors[TILE];
    SHARED_POINTER float *cells = (SHARED_POINTER float *)tile;
    const Attention op = *plan;
    const Draw draw = {key_low, key_high, call, stream, offset_low, offset_high, threshold};
    Position at = first_position(op, false, query_lengths, key_lengths);
    const Steps queries = queries_at(op, at);

    floatv sums[ITEM_VECTORS(SLICE)];
    float peaks[ITEM_SLOTS], totals[ITEM_SLOTS]; // the row's highest score so far, and the slot's own sum of weights
    clear(sums);
    FOR_SLOTS (s, slot) {
        peaks[s] = -INFINITY;
        totals[s] = 0.0f;
    }
    for (; find_keys(op, &at, open_tiles); at.key += TILE) {
        const Steps keys = keys_at(op, at);
        dot_products(tile, chunk, q, queries, k, keys);
        float scores[ITEM_SLOTS][RUN];
        FOR_SLOTS (s, slot) {
            const Run run = run_of(at, slot);
            float peak = peaks[s];
            FOR_RUN (j) {
                const float product = cells[run.cell + j];
                scores[s][j] = j < run.seen ? score_of(product, scale, mask, op, at, run, j) : -INFINITY;
                peak = fmax(peak, scores[s][j]);
            }
            by_slot[slot] = peak;
        }
        BARRIER();
        FOR_SLOTS (s, slot) {
            const Run run = run_of(at, slot);
            const uint kept = kept_keys(draw, op, at, run);
            float peak = -INFINITY, total = 0.0f;
            for (int member = 0; member < TEAM; member++)
                peak = fmax(peak, by_slot[run.row * TEAM + member]);
            const float base = peak == -INFINITY ? 0.0f : peak, factor = exp(peaks[s] - base);
            FOR_RUN (j) {
                const float weight = exp(scores[s][j] - base);
                total += weight;
                cells[run.cell + j] = dropped(weight, kept, j, gain);
            }
            peaks[s] = peak;
            totals[s] = totals[s] * factor + total;
            if (run.column == 0)
                factors[run.row] = factor;
        }
        BARRIER();
        scale_rows(sums, factors);
        add_weighted(sums, queries.count, tile, false, chunk, v, keys, at.column);
    }

    FOR_SLOTS (s, slot)
        by_slot[slot] = totals[s];
    BARRIER();
    FOR_SLOTS (s, slot) {
        const Run run = run_of(at, slot);
        float total = 0.0f;
        for (int member = 0; member < TEAM; member++)
            total += by_slot[run.row * TEAM + member];
        const Softmax softmax = {peaks[s] == -INFINITY ? 0.0f : peaks[s], total == 0.0f ? 0.0f : 1.0f / total};
        if (run.column == 0)
            factors[run.row] = softmax.gain;
        if (run.column == 0 && at.column == 0 && run.row < queries.count)
            softmaxes[first_query(op, at) + run.row] = softmax;
    }
    BARRIER();
    scale_rows(sums, factors);
    store_slice(y, queries, op.queries - at.query, at.column, sums);
}

// The weights of this work-item's slots before dropout, from the tile of q · kᵀ.
FUNCTION void recompute_weights(float *weights, SHARED_POINTER const float *cells, float scale,
                                GLOBAL const float *mask, GLOBAL const Softmax *softmaxes, Attention op, Position at) {
    FOR_SLOTS (s, slot) {
        const Run run = run_of(at, slot);
        Softmax softmax = {0.0f, 0.0f};
        if (run.seen > 0)
            softmax = softmaxes[first_query(op, at) + run.row];
        FOR_RUN (j) {
            const float product = cells[run.cell + j];
            const float score = j < run.seen ? score_of(product, scale, mask, op, at, run, j) : -INFINITY;
            weights[s * RUN + j] = exp(score - softmax.peak) * softmax.gain;
        }
    }
}

// The gradient of q · k, from the gradient of its weight. `mean` is y · dy, the row's weighted mean of such gradients.
FUNCTION float through_softmax(float gradient, float weight, float mean, float scale) {
    return scale * weight * (gradient - mean);
}

// A key is dominant if it has most of a query's weight. Its `gradient - mean` then loses its digits to cancellation.
// But the gradients of a row's scores add up to 0, so the dominant key's is taken as minus the sum of the others.
// `key` is -1 if the query has no dominant key.
typedef struct {
    int key;
    float gradient;
} Dominant;

#define DOMINANT_WEIGHT 0.75f

// Also finds each query's dominant key, for key_gradients.
KERNEL void query_gradient(GLOBAL const Attention *RESTRICT plan, GLOBAL const float *RESTRICT q,
                           GLOBAL const float *RESTRICT k, GLOBAL const float *RESTRICT v,
                           GLOBAL const float *RESTRICT mask, GLOBAL const int *RESTRICT open_tiles,
                           GLOBAL const int *RESTRICT query_lengths, GLOBAL const int *RESTRICT key_lengths,
                           float scale, float gain, uint key_low, uint key_high, uint call, uint stream,
                           uint offset_low, uint offset_high, uint threshold, GLOBAL const Softmax *RESTRICT softmaxes,
                           GLOBAL const float *RESTRICT means, GLOBAL const float *RESTRICT dy,
                           GLOBAL Dominant *RESTRICT dominants, GLOBAL float *RESTRICT dq) {
    SHARED floatv tile[TILE * PITCH / VECTOR], chunk[CHUNK_SIZE / VECTOR];
    SHARED Dominant by_slot[TILE * TEAM];
    SHARED_POINTER float *cells = (SHARED_POINTER float *)tile;
    const Attention op = *plan;
    const Draw draw = {key_low, key_high, call, stream, offset_low, offset_high, threshold};
    Position at = first_position(op, false, query_lengths, key_lengths);
    const Steps queries = queries_at(op, at);

    floatv sums[ITEM_VECTORS(SLICE)];
    Dominant own[ITEM_SLOTS];
    clear(sums);
    FOR_SLOTS (s, slot) {
        own[s].key = -1;
        own[s].gradient = 0.0f;
    }
    for (; find_keys(op, &at, open_tiles); at.key += TILE) {
        const Steps keys = keys_at(op, at);
        float weights[ITEM_SLOTS * RUN];
        dot_products(tile, chunk, q, queries, k, keys);
        recompute_weights(weights, cells, scale, mask, softmaxes, op, at);
        dot_products(tile, chunk, dy, queries, v, keys);
        FOR_SLOTS (s, slot) {
            const Run run = run_of(at, slot);
            const uint kept = kept_keys(draw, op, at, run);
            const float mean = run.seen > 0 ? means[first_query(op, at) + run.row] : 0.0f;
            FOR_RUN (j) {
                const float weight = weights[s * RUN + j];
                float gradient = through_softmax(dropped(cells[run.cell + j], kept, j, gain), weight, mean, scale);
                if (weight > DOMINANT_WEIGHT)
                    own[s].key = at.key + run.column + j;
                cells[run.cell + j] = gradient = j >= run.seen || weight > DOMINANT_WEIGHT ? 0.0f : gradient;
                own[s].gradient -= gradient;
            }
        }
        add_weighted(sums, queries.count, tile, false, chunk, k, keys, at.column);
    }

    FOR_SLOTS (s, slot)
        by_slot[slot] = own[s];
    BARRIER();
    at.key = 0;
    const Steps all_keys = {keys_at(op, at).start, at.key_length, op.width};
    FOR_VECTORS (n, SLICE) {
        const int row = row_of(n, SLICE), column = at.column + vector_of_row(n, SLICE) * VECTOR;
        Dominant dominant = {-1, 0.0f};
        for (int slot = row * TEAM; slot < (row + 1) * TEAM; slot++) {
            dominant.key = max(dominant.key, by_slot[slot].key);
            dominant.gradient += by_slot[slot].gradient;
        }
        if (column == 0 && row < queries.count)
            dominants[first_query(op, at) + row] = dominant;
        if (dominant.key >= 0)
            sums[n] = vector_multiply_add(dominant.gradient, vector_at(k, all_keys, dominant.key, column), sums[n]);
    }
    store_slice(dq, queries, op.queries - at.query, at.column, sums);
}

// Walks over the queries of all the heads that share these keys.
KERNEL void key_gradients(GLOBAL const Attention *RESTRICT plan, GLOBAL const float *RESTRICT q,
                          GLOBAL const float *RESTRICT k, GLOBAL const float *RESTRICT v,
                          GLOBAL const float *RESTRICT mask, GLOBAL const int *RESTRICT open_tiles,
                          GLOBAL const int *RESTRICT query_lengths, GLOBAL const int *RESTRICT key_lengths, float scale,
                          float gain, uint key_low, uint key_high, uint call, uint stream, uint offset_low,
                          uint offset_high, uint threshold, GLOBAL const Softmax *RESTRICT softmaxes,
                          GLOBAL const float *RESTRICT means, GLOBAL const float *RESTRICT dy,
                          GLOBAL const Dominant *RESTRICT dominants, GLOBAL float *RESTRICT dk,
                          GLOBAL float *RESTRICT dv) {
    SHARED floatv tile[TILE * PITCH / VECTOR], chunk[CHUNK_SIZE / VECTOR];
    SHARED_POINTER float *cells = (SHARED_POINTER float *)tile;
    const Attention op = *plan;
    const Draw draw = {key_low, key_high, call, stream, offset_low, offset_high, threshold};
    Position at = first_position(op, true, query_lengths, key_lengths);
    const Steps keys = keys_at(op, at);
    const int end_head = at.head + op.heads / op.key_heads;

    floatv key_sums[ITEM_VECTORS(SLICE)], value_sums[ITEM_VECTORS(SLICE)];
    clear(key_sums);
    clear(value_sums);
    for (; find_queries(op, &at, end_head, open_tiles); at.query += TILE) {
        const Steps queries = queries_at(op, at);
        float weights[ITEM_SLOTS * RUN];
        uint kept[ITEM_SLOTS];
        dot_products(tile, chunk, q, queries, k, keys);
        recompute_weights(weights, cells, scale, mask, softmaxes, op, at);
        FOR_SLOTS (s, slot) {
            const Run run = run_of(at, slot);
            kept[s] = kept_keys(draw, op, at, run);
            FOR_RUN (j)
                cells[run.cell + j] = dropped(weights[s * RUN + j], kept[s], j, gain);
        }
        add_weighted(value_sums, keys.count, tile, true, chunk, dy, queries, at.column);
        dot_products(tile, chunk, dy, queries, v, keys);
        FOR_SLOTS (s, slot) {
            const Run run = run_of(at, slot);
            const int query = first_query(op, at) + min(run.row, queries.count - 1);
            const float mean = means[query];
            const Dominant dominant = dominants[query];
            FOR_RUN (j) {
                const float weight = weights[s * RUN + j];
                float gradient = through_softmax(dropped(cells[run.cell + j], kept[s], j, gain), weight, mean, scale);
                if (at.key + run.column + j == dominant.key)
                    gradient = dominant.gradient;
                cells[run.cell + j] = j < run.seen ? gradient : 0.0f;
            }
        }
        add_weighted(key_sums, keys.count, tile, true, chunk, q, queries, at.column);
    }
    store_slice(dk, keys, op.keys - at.key, at.column, key_sums);
    store_slice(dv, keys, op.keys - at.key, at.column, value_sums);
}
