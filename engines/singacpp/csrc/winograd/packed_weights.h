/* Transformed weights, laid out for the products: one transformed block for each group and panel of filters, with a row
   for each channel. */
#pragma once
#include "winograd/winograd.h"

int64_t packed_weight_floats(const tiling *t);

/* The panel that holds a filter of a group, from that filter's column on. */
transformed panel_at(const tiling *t, const float *packed, int64_t group, int64_t filter);

status pack_weights(const tiling *t, filter_bank weights, float *packed);

/* pack_weights on the calling thread, for use inside a task. */
void pack_weights_serially(const tiling *t, filter_bank weights, float *packed);
