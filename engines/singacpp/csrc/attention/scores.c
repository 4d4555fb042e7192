#include "attention/scores.h"

kept_weights kept_in(const tile *t, bool backward, float *buffer) {
    const attention_plan *p = t->group->plan;
    const attention_arrays *a = t->group->arrays;
    if (!p->threshold)
        return (kept_weights){0};
    kept_weights kept = {(uint16_t *)(buffer + philox_buffer_floats(BLOCK_KEYS)), BLOCK_KEYS / LANES};
    if (a->kept) {
        kept.stride = ceil_div(p->keys, LANES);
        kept.bits = a->kept + row_number(t, 0) * kept.stride + t->first_key / LANES;
    }
    for (int64_t i = 0; i < t->rows && !(backward && a->kept); i++) {
        const float *words = philox_words(a->draw, row_number(t, i) * p->keys + t->first_key, t->cols, buffer);
        for (int64_t j = 0; j < t->cols; j += LANES)
            kept.bits[i * kept.stride + j / LANES] = (uint16_t)vec_bits((uvec)vec_load(words + j) >= p->threshold);
    }
    return kept;
}
