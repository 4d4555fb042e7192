#include "attention/scores.h"

dropout_bits dropout_bits_of(const tile *t, bool backward, float *buffer) {
    const attention_plan *p = t->group->plan;
    const attention_arrays *a = t->group->arrays;
    if (!p->threshold)
        return (dropout_bits){0};
    dropout_bits keep = {(uint16_t *)(buffer + philox_buffer_floats(BLOCK_KEYS)), BLOCK_KEYS / LANES};
    if (a->keep_bits) {
        keep.stride = ceil_div(p->keys, LANES);
        keep.bits = a->keep_bits + row_number(t, 0) * keep.stride + t->first_key / LANES;
    }
    for (int64_t i = 0; i < t->rows && !(backward && a->keep_bits); i++) {
        const float *words = philox_words(a->draw, row_number(t, i) * p->keys + t->first_key, t->cols, buffer);
        for (int64_t j = 0; j < t->cols; j += LANES)
            keep.bits[i * keep.stride + j / LANES] = (uint16_t)vec_bits((uvec)vec_load(words + j) >= p->threshold);
    }
    return keep;
}
