/* dx is computed a row at a time, so that it is written to memory once and no two tasks write to the same place. */
#include "api/batchnorm.h"
#include "layers/pooling.h"

typedef struct {
    pooling_plan plan;
    const uint8_t *choices;
    const float *dy, *table, *x;
    float *dx;
} unpooling;

/* Whether every cell is in exactly one window, along one axis. */
INLINE bool is_tiled(const pooling_axis *axis) {
    return axis->kernel == axis->stride && axis->pad == 0 && axis->output * axis->kernel == axis->input;
}

/* The windows that hold a cell, along one axis. */
INLINE range windows_of(const pooling_axis *axis, int64_t cell) {
    int64_t padded = cell + axis->pad;
    return (range){ceil_div(max64(padded - axis->kernel + 1, 0), axis->stride),
                   min64(padded / axis->stride + 1, axis->output)};
}

/* The gradient g at dx[at], taken back through batch normalisation. */
INLINE vec through_batchnorm(const unpooling *u, vec g, int64_t at, int64_t channel) {
    int64_t channels = u->plan.channels, count = channels - channel;
    const float *column = u->table + channel;
    vec centred = vec_load_first(u->x + at, count) - vec_load_first(column + BN_CENTRE * channels, count);
    vec correction = vec_fma(centred, vec_load_first(column + BN_SLOPE * channels, count),
                             vec_load_first(column + BN_OFFSET * channels, count));
    return (g + correction) * vec_load_first(column + BN_SCALE * channels, count);
}

/* Spreads the gradients of one row of windows over row `depth` of their cells, which starts at dx[start].
   If `tile_width` is 0, it adds to dx. Otherwise the windows are that wide and do not overlap, and it overwrites dx. */
INLINE void spread_row(const unpooling *u, int64_t line, int64_t depth, int64_t start, int64_t tile_width,
                       bool average) {
    const pooling_plan *plan = &u->plan;
    int64_t channels = plan->channels, bytes = choice_bytes(plan);
    float row_weight = average ? average_weight(plan, &plan->rows, line % plan->rows.output) : 0;
    for (int64_t col = 0; col < plan->cols.output; col++) {
        range cols = tile_width ? (range){col * tile_width, (col + 1) * tile_width} : window_cells(&plan->cols, col);
        int64_t width = tile_width ? tile_width : cols.end - cols.begin, pixel = line * plan->cols.output + col;
        float weight = average ? row_weight * average_weight(plan, &plan->cols, col) : 0;
        for (int64_t c = 0; c < channels; c += LANES) {
            vec dy = vec_load_first(u->dy + pixel * channels + c, channels - c);
            uvec choice = {0};
            if (!average)
                choice = load_choices(u->choices + (pixel * round_up(channels, LANES) + c) * bytes, bytes);
            for (int64_t i = 0; i < width; i++) {
                int64_t at = start + (cols.begin + i) * channels + c;
                vec g = average ? dy * weight : vec_where(choice == (uint32_t)(depth * width + i), dy);
                if (!tile_width)
                    g += vec_load_first(u->dx + at, channels - c);
                else if (u->table)
                    g = through_batchnorm(u, g, at, c);
                vec_store_first(u->dx + at, g, channels - c);
            }
        }
    }
}

INLINE void make_row(const unpooling *u, int64_t line, bool average) {
    const pooling_plan *plan = &u->plan;
    int64_t image = line / plan->rows.input, row = line % plan->rows.input, channels = plan->channels;
    int64_t length = plan->cols.input * channels, start = line * length, first_line = image * plan->rows.output;
    range windows = windows_of(&plan->rows, row);
    if (windows.end - windows.begin == 1 && is_tiled(&plan->cols)) {
        int64_t depth = row - window_cells(&plan->rows, windows.begin).begin;
        if (plan->cols.kernel == 2)
            spread_row(u, first_line + windows.begin, depth, start, 2, average);
        else
            spread_row(u, first_line + windows.begin, depth, start, plan->cols.kernel, average);
        return;
    }
    memset(u->dx + start, 0, length * sizeof(float));
    for (int64_t w = windows.begin; w < windows.end; w++)
        spread_row(u, first_line + w, row - window_cells(&plan->rows, w).begin, start, 0, average);
    for (int64_t pixel = start; u->table && pixel < start + length; pixel += channels)
        for (int64_t c = 0; c < channels; c += LANES) {
            vec g = vec_load_first(u->dx + pixel + c, channels - c);
            vec_store_first(u->dx + pixel + c, through_batchnorm(u, g, pixel + c, c), channels - c);
        }
}

static void make_rows(const void *context, range lines, UNUSED void *scratch) {
    const unpooling u = *(const unpooling *)context;
    for (int64_t line = lines.begin; line < lines.end; line++)
        if (u.plan.average)
            make_row(&u, line, true);
        else
            make_row(&u, line, false);
}

status pooling_backward(const pooling_plan *plan, const void *choices, const float *dy, const float *table,
                        const float *x, float *dx) {
    unpooling u = {*plan, choices, dy, table, x, dx};
    double cycles = 0.4 * (double)(plan->cols.input * round_up(plan->channels, LANES));
    return parallel_ranges(plan->batch * plan->rows.input, 1, cycles, make_rows, &u, 0);
}
