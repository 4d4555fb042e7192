#include "api/activation.h"
#include "layers/channels.h"
#include "runtime/workspace.h"

typedef struct {
    grid grid;
    const float *x, *slopes, *dy;
    float *output, *dslopes;
    double *partials;
} prelu;

/* A copy of the pass whose slopes are spread over a row of the grid. */
INLINE prelu with_table(const prelu *shared, float *table) {
    prelu p = *shared;
    grid_spread(&shared->grid, 1, p.slopes, table);
    p.slopes = table;
    return p;
}

INLINE void forward_vector(const void *context, int64_t at, int64_t column, int64_t count) {
    const prelu *p = context;
    vec x = vec_load_first(p->x + at, count);
    vec_store_first(p->output + at, vec_select(x <= 0, x * vec_load(p->slopes + column), x), count);
}

static void forward_part(const void *context, int64_t part, void *scratch) {
    prelu p = with_table(context, scratch);
    grid_visit(&p.grid, part, forward_vector, &p);
}

INLINE terms backward_vector(const void *context, int64_t at, int64_t column, int64_t count) {
    const prelu *p = context;
    vec x = vec_load_first(p->x + at, count), dy = vec_load_first(p->dy + at, count);
    vec_store_first(p->output + at, vec_select(x <= 0, dy * vec_load(p->slopes + column), dy), count);
    return (terms){.first = vec_where(x <= 0, x * dy)};
}

static void backward_part(const void *context, int64_t part, void *scratch) {
    prelu p = with_table(context, scratch);
    grid_sum(&p.grid, part, backward_vector, &p, p.partials);
}

static void store_dslopes(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const prelu *p = context;
    grid_total(&p->grid, p->partials);
    for (int64_t channel = 0; channel < p->grid.channels; channel++)
        p->dslopes[channel] = (float)p->partials[channel];
}

status prelu_forward(int64_t size, int64_t channels, const float *x, const float *slopes, float *y) {
    grid g = grid_for(size, channels, 0.4);
    prelu p = {.grid = g, .x = x, .slopes = slopes, .output = y};
    return parallel_for(g.threads, g.parts, forward_part, &p, sizeof(float) * g.stride);
}

status prelu_backward(int64_t size, int64_t channels, const float *x, const float *slopes, const float *dy, float *dx,
                      float *dslopes) {
    grid g = grid_for(size, channels, 0.6);
    prelu p = {g, x, slopes, dy, dx, dslopes, workspace_acquire(grid_sums_bytes(&g))};
    bool failed = !p.partials || parallel_for(g.threads, g.parts, backward_part, &p, sizeof(float) * g.stride) ||
                  run_serially(store_dslopes, &p);
    workspace_release(p.partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}
