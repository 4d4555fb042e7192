/* The mean and the variance take one pass, which sums d and d², where d = x - a guess at the mean. That is as precise
   as two passes if the guess is within a few standard deviations. Otherwise the pass is repeated with a better one. */
#include "api/batchnorm.h"
#include "layers/channels.h"
#include "runtime/prefetch.h"
#include "runtime/workspace.h"

enum { SAMPLES = 16, MAX_DEVIATIONS = 3 };

typedef struct {
    const batchnorm_plan *plan;
    grid grid;
    const float *x, *gamma, *beta;
    float *running_mean, *running_var, *table;
    double *partials;
    bool *guess_was_poor;
} statistics;

INLINE float *table_row(const statistics *s, int row) { return s->table + row * s->plan->channels; }

static void guess_means(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const statistics *s = context;
    int64_t pixels = s->plan->pixels, channels = s->plan->channels;
    for (int64_t c = 0; c < channels; c += LANES) {
        vec guess = vec_zero();
        /* The step is odd, since otherwise every sample could be the same corner of a different image. */
        for (int64_t i = 0; i < SAMPLES; i++)
            guess += vec_load_first(s->x + i * (pixels / (SAMPLES + 1) | 1) % pixels * channels + c, channels - c) *
                     (1.f / SAMPLES);
        vec_store_first(table_row(s, BN_CENTRE) + c, vec_where(vec_abs(guess) < INFINITY, guess), channels - c);
    }
}

typedef struct {
    const float *x, *guesses;
} deviations;

INLINE terms deviation_terms(const void *context, int64_t at, int64_t column, int64_t count) {
    const deviations *d = context;
    vec deviation = stream_load(d->x + at, count) - vec_load(d->guesses + column);
    return (terms){deviation, deviation * deviation};
}

static void sum_part(const void *context, int64_t part, void *scratch) {
    const statistics *s = context;
    grid_spread(&s->grid, 1, table_row(s, BN_CENTRE), scratch);
    grid_sum(&s->grid, part, deviation_terms, &(deviations){s->x, scratch}, s->partials);
}

/* Turns the first two rows of the partial sums into means and variances. A poor guess is replaced by the mean. */
static void find_moments(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const statistics *s = context;
    double *means = s->partials, *variances = s->partials + s->grid.stride, inverse_count = 1 / (double)s->plan->pixels;
    float *guesses = table_row(s, BN_CENTRE);
    grid_total(&s->grid, s->partials);
    for (int64_t c = 0; c < s->plan->channels; c++) {
        double error = means[c] * inverse_count, variance = variances[c] * inverse_count - error * error;
        means[c] = guesses[c] + error;
        variances[c] = variance < 0 ? 0 : variance;
        if (error * error > MAX_DEVIATIONS * MAX_DEVIATIONS * variance && guesses[c] != (float)means[c]) {
            guesses[c] = (float)means[c];
            *s->guess_was_poor = true;
        }
    }
}

/* Gives each channel the mean and the variance of its whole group. */
static void combine_group_statistics(const statistics *s) {
    int64_t group = s->plan->group;
    for (int64_t first = 0; first < s->plan->channels; first += group) {
        double *means = s->partials + first, *variances = means + s->grid.stride, mean = 0, variance = 0;
        for (int64_t c = 0; c < group; c++)
            mean += means[c];
        mean /= (double)group;
        for (int64_t c = 0; c < group; c++)
            variance += variances[c] + (means[c] - mean) * (means[c] - mean);
        for (int64_t c = 0; c < group; c++)
            means[c] = mean, variances[c] = variance / (double)group;
    }
}

static void fill_table(const void *context, UNUSED int64_t task, UNUSED void *scratch) {
    const statistics *s = context;
    const batchnorm_plan plan = *s->plan;
    double unbias = (double)plan.pixels / (double)max64(plan.pixels - 1, 1);
    if (plan.group)
        combine_group_statistics(s);
    for (int64_t c = 0; c < plan.channels; c++) {
        double mean = plan.batch_statistics ? s->partials[c] : s->running_mean[c];
        double variance = plan.batch_statistics ? s->partials[s->grid.stride + c] : s->running_var[c];
        if (plan.batch_statistics && !plan.group) {
            s->running_mean[c] = (float)(plan.momentum * s->running_mean[c] + (1 - plan.momentum) * mean);
            s->running_var[c] = (float)(plan.momentum * s->running_var[c] + (1 - plan.momentum) * variance * unbias);
        }
        double inverse_deviation = 1 / sqrt(variance + plan.epsilon), scale = s->gamma[c] * inverse_deviation;
        double mean_remainder = isfinite(mean) ? mean - (float)mean : 0;
        table_row(s, BN_CENTRE)[c] = (float)mean;
        table_row(s, BN_REMAINDER)[c] = (float)mean_remainder;
        table_row(s, BN_SCALE)[c] = (float)scale;
        table_row(s, BN_SHIFT)[c] = (float)(s->beta[c] - (mean_remainder ? mean_remainder * scale : 0));
        table_row(s, BN_INVERSE_DEVIATION)[c] = (float)inverse_deviation;
        table_row(s, BN_SIGN)[c] = (float)((scale > 0) - (scale < 0));
    }
}

static bool measure(const statistics *s) {
    const grid *g = &s->grid;
    return !parallel_for(g->threads, g->parts, sum_part, s, sizeof(float) * g->stride) &&
           !run_serially(find_moments, s);
}

status batchnorm_prepare(const batchnorm_plan *plan, const float *x, const float *gamma, const float *beta,
                         float *running_mean, float *running_var, float *table) {
    bool guess_was_poor = false;
    grid g = grid_for(plan->pixels * plan->channels, plan->channels, 0.4);
    statistics s = {plan, g, x, gamma, beta, running_mean, running_var, table, NULL, &guess_was_poor};
    if (!plan->batch_statistics)
        return run_serially(fill_table, &s);
    s.partials = workspace_acquire(grid_sums_bytes(&g));
    bool done = s.partials && !run_serially(guess_means, &s) && measure(&s) && (!guess_was_poor || measure(&s)) &&
                !run_serially(fill_table, &s);
    workspace_release(s.partials);
    return done ? STATUS_OK : STATUS_NO_MEMORY;
}
