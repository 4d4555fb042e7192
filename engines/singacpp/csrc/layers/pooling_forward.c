#include "layers/pooling.h"

typedef struct {
    pooling_plan plan;
    const float *x, *signs;
    float *y;
    uint8_t *choices;
} pooling;

/* The unpadded cells of one window. Its height and width are constants for the common sizes. */
typedef struct {
    const float *corner;
    int64_t height, width, row_stride, channels;
} window;

INLINE vec load_cell(window w, int64_t row, int64_t col, int64_t channel) {
    return vec_load_first(w.corner + row * w.row_stride + col * w.channels + channel, w.channels - channel);
}

INLINE void average_window(window w, float weight, float *y) {
    for (int64_t c = 0; c < w.channels; c += LANES) {
        vec total = vec_zero();
        for (int64_t row = 0; row < w.height; row++) {
            vec sum = vec_zero(); /* summing by rows keeps the rounding of a large window small */
            for (int64_t col = 0; col < w.width; col++)
                sum += load_cell(w, row, col, c);
            total += sum;
        }
        vec_store_first(y + c, total * weight, w.channels - c);
    }
}

INLINE void max_window(window w, const float *signs, float *y, uint8_t *choices, int64_t bytes) {
    for (int64_t c = 0; c < w.channels; c += LANES) {
        vec sign = signs ? vec_load_first(signs + c, w.channels - c) : vec_zero();
        vec chosen = load_cell(w, 0, 0, c), best = signs ? chosen * sign : chosen;
        uvec choice = {0};
        for (int64_t row = 0; row < w.height; row++)
            for (int64_t col = row == 0; col < w.width; col++) {
                vec x = load_cell(w, row, col, c), key = signs ? x * sign : x;
                ivec stays = (key <= best) | (best != best);
                best = vec_select(stays, best, key);
                chosen = signs ? vec_select(stays, chosen, x) : best;
                choice = (uvec)vec_select(stays, (vec)choice, (vec)((uvec){0} + (uint32_t)(row * w.width + col)));
            }
        vec_store_first(y + c, chosen, w.channels - c);
        if (choices)
            store_choices(choices + c * bytes, bytes, choice);
    }
}

INLINE window resized(window w, int64_t side) { return (window){w.corner, side, side, w.row_stride, w.channels}; }

INLINE void max_any_window(window w, const float *signs, float *y, uint8_t *choices, int64_t bytes) {
    if (w.height == 2 && w.width == 2)
        max_window(resized(w, 2), signs, y, choices, bytes);
    else if (w.height == 3 && w.width == 3)
        max_window(resized(w, 3), signs, y, choices, bytes);
    else
        max_window(w, signs, y, choices, bytes);
}

/* Computes some rows of the output, numbered across the whole batch. */
static void pool_rows(const void *context, range lines, UNUSED void *scratch) {
    const pooling p = *(const pooling *)context;
    const pooling_plan *plan = &p.plan;
    int64_t channels = plan->channels, row_stride = plan->cols.input * channels, bytes = choice_bytes(plan);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t image = line / plan->rows.output, row = line % plan->rows.output;
        range rows = window_cells(&plan->rows, row);
        const float *top = p.x + (image * plan->rows.input + rows.begin) * row_stride;
        for (int64_t col = 0; col < plan->cols.output; col++) {
            range cols = window_cells(&plan->cols, col);
            window w = {top + cols.begin * channels, rows.end - rows.begin, cols.end - cols.begin, row_stride,
                        channels};
            int64_t pixel = line * plan->cols.output + col;
            float *y = p.y + pixel * channels;
            uint8_t *choices = p.choices ? p.choices + pixel * round_up(channels, LANES) * bytes : NULL;
            if (plan->average)
                average_window(w, average_weight(plan, &plan->rows, row) * average_weight(plan, &plan->cols, col), y);
            else if (p.signs)
                max_any_window(w, p.signs, y, choices, bytes);
            else
                max_any_window(w, NULL, y, choices, bytes);
        }
    }
}

int64_t pooling_choices_bytes(const pooling_plan *plan) {
    return plan->batch * plan->rows.output * plan->cols.output * round_up(plan->channels, LANES) * choice_bytes(plan);
}

status pooling_forward(const pooling_plan *plan, const float *x, const float *signs, float *y, void *choices) {
    pooling p = {*plan, x, signs, y, choices};
    double cells = (double)plan->cols.output * (double)plan->rows.kernel * (double)plan->cols.kernel;
    double cycles = 0.3 * cells * (double)round_up(plan->channels, LANES);
    return parallel_ranges(plan->batch * plan->rows.output, 1, cycles, pool_rows, &p, 0);
}
