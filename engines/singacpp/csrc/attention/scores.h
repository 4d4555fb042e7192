/* What both passes do to a tile of q·kᵀ: scaling, masking and dropout. */
#pragma once
#include "attention/tiles.h"
#include "tensor/philox.h"

/* How the products of ROWS rows become their scores. Rows past the end of the tile are scored like its last. */
typedef struct {
    int64_t seen[ROWS];
    const float *masks[ROWS];
    bool mask_has_columns;
    float scale;
} scoring;

INLINE scoring scoring_of(const tile *t, int64_t top) {
    scoring s = {.mask_has_columns = t->group->arrays->mask_has_columns, .scale = t->group->plan->scale};
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        s.seen[i] = seen_by(t, min64(top + i, t->rows - 1));
        s.masks[i] = mask_of(t, min64(top + i, t->rows - 1));
    }
    return s;
}

/* A vector of each row's scores, from column j on. Those that a row does not see are -inf. */
INLINE void load_scores(const scoring *s, const float *products, int64_t stride, int64_t j, vec scores[ROWS]) {
    UNROLL
    for (int i = 0; i < ROWS; i++)
        scores[i] = vec_load(products + i * stride + j) * s->scale;
    if (s->masks[0]) {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            scores[i] += s->mask_has_columns ? vec_load_first(s->masks[i] + j, max64(s->seen[i] - j, 0))
                                             : vec_splat(*s->masks[i]);
    }
    if (j + LANES > s->seen[0]) {
        UNROLL
        for (int i = 0; i < ROWS; i++)
            scores[i] = vec_select(vec_first_lanes(s->seen[i] - j), scores[i], vec_splat(-INFINITY));
    }
}

/* The weights of a tile that dropout keeps: a bit for each, and an element for each vector. Without dropout, `bits` is
   NULL. */
typedef struct {
    uint16_t *bits;
    int64_t stride;
} kept_weights;

INLINE int64_t dropout_floats(void) {
    return round_up(philox_buffer_floats(BLOCK_KEYS) + TILE_QUERIES * BLOCK_KEYS / LANES / 2, LINE_FLOATS);
}

/* Draws them, unless the forward pass has left them. `buffer` has dropout_floats(). */
kept_weights kept_in(const tile *t, bool backward, float *buffer);

/* The bits of ROWS rows. Rows past the end of the tile get those of its last. */
INLINE void rows_of_bits(const tile *t, kept_weights kept, int64_t top, const uint16_t *rows[ROWS]) {
    UNROLL
    for (int i = 0; i < ROWS; i++)
        rows[i] = kept.bits ? kept.bits + min64(top + i, t->rows - 1) * kept.stride : NULL;
}
