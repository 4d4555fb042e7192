/* The passes of batch normalisation that follow batchnorm_prepare. */
#include "api/batchnorm.h"
#include "layers/channels.h"
#include "runtime/prefetch.h"
#include "runtime/workspace.h"

typedef struct {
    const batchnorm_plan *plan;
    grid grid;
    const float *table;
    const float *x, *addend, *y, *dy;
    float *output;
    bool rectified, leaky, batch_statistics, grouped;
    float negative_slope;
    double *partials;
} pass;

static pass new_pass(const batchnorm_plan *plan, int64_t size, const float *table, const float *x, float *output) {
    return (pass){.plan = plan,
                  .grid = grid_for(size, plan->channels, 0.4),
                  .table = table,
                  .x = x,
                  .output = output,
                  .rectified = plan->rectified,
                  .leaky = plan->negative_slope != 0,
                  .batch_statistics = plan->batch_statistics,
                  .grouped = plan->group != 0,
                  .negative_slope = plan->negative_slope};
}

static status run_pass(const pass *p, task_function *function) {
    return parallel_for(p->grid.threads, p->grid.parts, function, p, sizeof(float) * BN_ROWS * p->grid.stride);
}

/* Returns a task's copy of the pass, with the table's rows up to `last_row` repeated to the width of the grid. */
INLINE pass with_table(const pass *shared, int last_row, float *table) {
    pass p = *shared;
    grid_spread(&shared->grid, last_row + 1, p.table, table);
    p.table = table;
    return p;
}

INLINE vec look_up(const pass *p, int row, int64_t column) {
    return vec_load(p->table + row * p->grid.stride + column);
}

INLINE vec centred(const pass *p, int64_t at, int64_t column, int64_t count) {
    return stream_load(p->x + at, count) - look_up(p, BN_CENTRE, column);
}

/* The forward and the backward pass both use this, so they agree exactly on the relu's mask. */
INLINE vec normalised(const pass *p, vec centred_x, int64_t column) {
    return vec_fma(centred_x, look_up(p, BN_SCALE, column), look_up(p, BN_SHIFT, column));
}

/* The compiler hoists the test out of the loops, so a plain relu costs two instructions. */
INLINE vec rectify(const pass *p, vec side, vec v) {
    return p->leaky ? vec_rectify(side, v, p->negative_slope) : vec_where(~(side <= 0), v);
}

INLINE void apply_vector(const void *context, int64_t at, int64_t column, int64_t count) {
    const pass *p = context;
    vec y = normalised(p, centred(p, at, column, count), column);
    if (p->addend)
        y += stream_load(p->addend + at, count);
    stream_store(p->output + at, p->rectified ? rectify(p, y, y) : y, count);
}

static void apply_part(const void *context, int64_t part, void *scratch) {
    pass p = with_table(context, BN_SHIFT, scratch);
    grid_visit(&p.grid, part, apply_vector, &p);
}

status batchnorm_apply(const batchnorm_plan *plan, int64_t size, const float *table, const float *x,
                       const float *addend, float *y) {
    pass p = new_pass(plan, size, table, x, y);
    p.addend = addend;
    return run_pass(&p, apply_part);
}

INLINE terms gradient_terms(const void *context, int64_t at, int64_t column, int64_t count) {
    const pass *p = context;
    vec x = centred(p, at, column, count), g = stream_load(p->dy + at, count);
    if (p->y) {
        g = rectify(p, stream_load(p->y + at, count), g);
        stream_store(p->output + at, g, count);
    } else if (p->rectified) {
        g = rectify(p, normalised(p, x, column), g);
    }
    return (terms){g, g * x};
}

static void sum_part(const void *context, int64_t part, void *scratch) {
    pass p = with_table(context, BN_SHIFT, scratch);
    grid_sum(&p.grid, part, gradient_terms, &p, p.partials);
}

typedef struct {
    const pass *sums;
    float *table, *dgamma, *dbeta;
} gradients;

/* Replaces each channel's slope and offset by the means of scale · slope and scale · offset over its group. */
static void combine_group_gradients(const batchnorm_plan *plan, float *table) {
    const float *scales = table + BN_SCALE * plan->channels;
    for (int row = BN_SLOPE; row <= BN_OFFSET; row++) {
        float *values = table + row * plan->channels;
        for (int64_t first = 0; first < plan->channels; first += plan->group) {
            double sum = 0;
            for (int64_t c = first; c < first + plan->group; c++)
                sum += (double)scales[c] * values[c];
            for (int64_t c = first; c < first + plan->group; c++)
                values[c] = (float)(sum / (double)plan->group);
        }
    }
}

static void store_gradients(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const gradients *out = context;
    const pass *p = out->sums;
    int64_t channels = p->grid.channels;
    grid_total(&p->grid, p->partials);
    for (int64_t c = 0; c < channels; c++) {
        float *column = out->table + c;
        double mean_remainder = column[BN_REMAINDER * channels],
               inverse_deviation = column[BN_INVERSE_DEVIATION * channels];
        double dbeta = p->partials[c];
        double dgamma =
            (p->partials[p->grid.stride + c] - (mean_remainder ? mean_remainder * dbeta : 0)) * inverse_deviation;
        double factor = -1 / (double)p->plan->pixels;
        double slope = factor * dgamma * inverse_deviation;
        column[BN_SLOPE * channels] = (float)slope;
        column[BN_OFFSET * channels] = (float)(factor * dbeta - slope * mean_remainder);
        out->dgamma[c] = (float)dgamma;
        out->dbeta[c] = (float)dbeta;
    }
    if (p->grouped)
        combine_group_gradients(p->plan, out->table);
}

status batchnorm_sum_gradients(const batchnorm_plan *plan, int64_t size, float *table, const float *x, const float *y,
                               const float *dy, float *g, float *dgamma, float *dbeta) {
    pass p = new_pass(plan, size, table, x, g);
    p.y = y, p.dy = dy;
    p.partials = workspace_acquire(grid_sums_bytes(&p.grid));
    bool failed =
        !p.partials || run_pass(&p, sum_part) || run_serially(store_gradients, &(gradients){&p, table, dgamma, dbeta});
    workspace_release(p.partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

INLINE void input_gradient_vector(const void *context, int64_t at, int64_t column, int64_t count) {
    const pass *p = context;
    vec x = centred(p, at, column, count), g = stream_load(p->dy + at, count);
    if (p->rectified)
        g = rectify(p, normalised(p, x, column), g);
    vec scale = look_up(p, BN_SCALE, column);
    if (p->batch_statistics) {
        vec correction = vec_fma(x, look_up(p, BN_SLOPE, column), look_up(p, BN_OFFSET, column));
        /* Not an fma: the offset is a rounded product too, and in a group of one value the two must cancel exactly. */
        stream_store(p->output + at, p->grouped ? g * scale + correction : (g + correction) * scale, count);
    } else {
        stream_store(p->output + at, g * scale, count);
    }
}

static void input_gradient_part(const void *context, int64_t part, void *scratch) {
    pass p = with_table(context, BN_OFFSET, scratch);
    grid_visit(&p.grid, part, input_gradient_vector, &p);
}

status batchnorm_input_gradient(const batchnorm_plan *plan, const float *table, const float *x, const float *gradient,
                                bool redo_relu, float *dx) {
    pass p = new_pass(plan, plan->pixels * plan->channels, table, x, dx);
    p.dy = gradient, p.rectified = redo_relu;
    return run_pass(&p, input_gradient_part);
}
