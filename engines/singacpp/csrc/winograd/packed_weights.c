#include "winograd/packed_weights.h"

#include "runtime/ranges.h"

enum { PART_CHANNELS = 32 };

static int64_t panel_floats(const tiling *t, int64_t filters) {
    return t->positions * unaliased_stride(group_channels(&t->shape) * round_up(filters, LANES));
}

static int64_t group_floats(const tiling *t) {
    int64_t filters = group_filters(&t->shape), rest = filters % PANEL_COLS;
    return filters / PANEL_COLS * panel_floats(t, PANEL_COLS) + (rest ? panel_floats(t, rest) : 0);
}

int64_t packed_weight_floats(const tiling *t) { return t->shape.groups * group_floats(t); }

transformed panel_at(const tiling *t, const float *packed, int64_t group, int64_t filter) {
    int64_t panel = filter / PANEL_COLS;
    int64_t width = round_up(min64(PANEL_COLS, group_filters(&t->shape) - panel * PANEL_COLS), LANES);
    int64_t offset = group * group_floats(t) + panel * panel_floats(t, PANEL_COLS) + filter % PANEL_COLS;
    return (transformed){(float *)packed + offset, panel_floats(t, width) / t->positions, width};
}

typedef struct {
    const tiling *tiling;
    filter_bank weights;
    float *packed;
} packing;

static int64_t part_count(const conv_shape *s) {
    return s->groups * ceil_div(group_filters(s), PANEL_COLS) * ceil_div(group_channels(s), PART_CHANNELS);
}

static void pack_part(const void *context, int64_t task, UNUSED void *scratch) {
    const packing *job = context;
    const conv_shape *s = &job->tiling->shape;
    int64_t channels = group_channels(s), filters = group_filters(s);
    int64_t channel = next_digit(&task, ceil_div(channels, PART_CHANNELS)) * PART_CHANNELS;
    int64_t filter = next_digit(&task, ceil_div(filters, PANEL_COLS)) * PANEL_COLS, group = task;
    filter_bank w = job->weights;
    w.data += group * filters * channels * kernel_taps(s) + filter * w.filter_stride + channel * w.channel_stride;
    transformed panel = panel_at(job->tiling, job->packed, group, filter);
    panel.data += channel * panel.tile_stride;
    transform_filters(job->tiling, w, min64(PANEL_COLS, filters - filter), min64(PART_CHANNELS, channels - channel),
                      panel);
}

status pack_weights(const tiling *t, filter_bank weights, float *packed) {
    int threads = threads_for(6.0 * packed_weight_floats(t) / LANES);
    return parallel_for(threads, part_count(&t->shape), pack_part, &(packing){t, weights, packed}, 0);
}

void pack_weights_serially(const tiling *t, filter_bank weights, float *packed) {
    for (int64_t part = 0; part < part_count(&t->shape); part++)
        pack_part(&(packing){t, weights, packed}, part, NULL);
}
