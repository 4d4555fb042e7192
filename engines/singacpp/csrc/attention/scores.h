/* What both passes do to a tile of q·kᵀ: scaling, masking and dropout. */
#pragma once
#include "attention/tiles.h"
#include "tensor/philox.h"

/* What turns ROWS rows of q·kᵀ into scores. Rows past the end of the tile are treated like its last row. */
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

/* Loads one vector of scores for each row, from column j on. A key that the row does not see scores -inf. */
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

/* A tile's dropout mask: a set bit for each weight that is kept, with one element for each vector of weights. Without
   dropout, `bits` is NULL. */
typedef struct {
    uint16_t *bits;
    int64_t stride;
} dropout_bits;

INLINE int64_t dropout_floats(void) {
    return round_up(philox_buffer_floats(BLOCK_KEYS) + TILE_QUERIES * BLOCK_KEYS / LANES / 2, LINE_FLOATS);
}

/* Draws a tile's dropout mask, or finds the one that the forward pass saved. `buffer` needs dropout_floats() floats. */
dropout_bits dropout_bits_of(const tile *t, bool backward, float *buffer);

/* Points `rows` at the masks of ROWS rows. Rows past the end of the tile get that of its last row. */
INLINE void rows_of_bits(const tile *t, dropout_bits keep, int64_t top, const uint16_t *rows[ROWS]) {
    UNROLL
    for (int i = 0; i < ROWS; i++)
        rows[i] = keep.bits ? keep.bits + min64(top + i, t->rows - 1) * keep.stride : NULL;
}
