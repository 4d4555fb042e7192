/* An update is one pass over the weights and their state. LAMB's trust ratio needs an earlier pass, for the norms. */
#include "runtime/prefetch.h"
#include "runtime/ranges.h"
#include "runtime/workspace.h"
#include "update/rules.h"

typedef struct {
    double w, u;
} square_sums;

typedef struct {
    update_plan plan;
    update_step step;
    float *w, *s0, *s1, *s2;
    const float *g, *scale;
    const int32_t *rows, *ages;
    int64_t tasks;
    square_sums *partials; /* one for each task, if there is a trust ratio */
} job;

static coefficients coefficients_of(const job *j) {
    const update_step *s = &j->step;
    return (coefficients){
        .scale = j->scale ? *j->scale : 1,
        .clip = (float)s->clip,
        .l2 = (float)s->l2,
        .rate = (float)s->rate,
        .momentum = (float)s->momentum,
        .epsilon = (float)s->epsilon,
        .weight_decay = (float)s->weight_decay,
        .beta_1 = (float)s->beta_1,
        .beta_2 = (float)s->beta_2,
        .one_minus_beta_1 = (float)(1 - s->beta_1),
        .one_minus_beta_2 = (float)(1 - s->beta_2),
        .adam_rate = (float)(s->rate * sqrt(s->correction_2) / s->correction_1),
        .unbias_1 = (float)(1 / s->correction_1),
        .unbias_2 = (float)(1 / s->correction_2),
        .adjusts_gradient = j->scale || s->clip < INFINITY || s->l2 != 0,
        .decays = s->weight_decay != 0 && j->plan.rule != RULE_LAMB,
        .shrinks = s->shrink_l1 != 0 || s->shrink_l2 != 0,
    };
}

INLINE double raised(double base, int32_t age) { return age == 1 || base == 1 ? base : pow(base, age); }

INLINE void set_age(coefficients *c, const job *j, int32_t age) {
    const update_step *s = &j->step;
    c->decay_factor = (float)raised(1 - s->rate * s->weight_decay, age);
    c->rho_factor = j->plan.rule == RULE_RMSPROP ? (float)raised(s->beta_2, age) : 0;
    c->shrink_by = (float)(s->rate * age * s->shrink_l1);
    c->shrink_factor = (float)(1 / (1 + s->rate * age * s->shrink_l2));
}

/* Elements that are contiguous in both the gradient and the weights. */
typedef struct {
    int64_t in_gradient, in_weights, length;
    int32_t age;
} run;

/* The run that starts at an element of the gradient, and ends with its row if the update is sparse. */
INLINE run run_at(const job *j, int64_t at, int64_t end) {
    if (!j->rows)
        return (run){at, at, end - at, 1};
    int64_t width = j->plan.width, row = at / width, col = at % width;
    return (run){at, j->rows[row] * width + col, min64(width - col, end - at), j->ages[row]};
}

/* In a sparse update, the rows of a large table miss every cache, and the hardware prefetcher cannot predict them. */
INLINE void prefetch_row_after(const job *j, int64_t at) {
    int64_t width = j->plan.width, row = at / width + ROWS_AHEAD;
    if (!j->rows || row >= j->plan.rows)
        return;
    const float *tables[] = {j->w, j->s0, j->s1, j->s2};
    for (int t = 0; t < 4 && tables[t]; t++)
        prefetch_row(tables[t] + j->rows[row] * width, width);
}

INLINE range task_elements(const job *j, int64_t task) {
    return split_range(j->plan.rows * j->plan.width, LINE_FLOATS, j->tasks, task);
}

/* LAMB's first pass: advances the moments, and sums the squares of w and u. */
static void measure_task(const void *context, int64_t task, UNUSED void *scratch) {
    const job j = *(const job *)context;
    const coefficients c = coefficients_of(&j);
    wide_vec w_squares = {0}, u_squares = {0};
    for (range left = task_elements(&j, task); left.begin < left.end;) {
        run r = run_at(&j, left.begin, left.end);
        prefetch_row_after(&j, left.begin);
        for (int64_t i = 0; i < r.length; i += LANES) {
            state_vectors p = {j.s0, j.s1, j.s2, r.in_weights + i, r.length - i};
            vec w = vec_load_first(j.w + p.at, p.count);
            vec g = adjusted_gradient(&c, vec_load_first(j.g + r.in_gradient + i, p.count), w);
            vec u = vec_where(vec_first_lanes(p.count), lamb_direction(&c, advance_moments(&c, p, g), w));
            wide_add_product(&w_squares, w, w);
            wide_add_product(&u_squares, u, u);
        }
        left.begin += r.length;
    }
    j.partials[task] = (square_sums){wide_total(w_squares), wide_total(u_squares)};
}

static double trust_ratio(const job *j) {
    square_sums total = {0};
    for (int64_t task = 0; task < j->tasks; task++)
        total.w += j->partials[task].w, total.u += j->partials[task].u;
    return total.w != 0 && total.u != 0 ? sqrt(total.w / total.u) : 1;
}

INLINE vec change_of(update_rule rule, const job *j, const coefficients *c, state_vectors p, vec g, vec w) {
    switch (rule) {
    case RULE_DECAY:
        return vec_zero();
    case RULE_SGD:
        return sgd_change(&j->plan, c, p, g);
    case RULE_ADAGRAD:
        return adagrad_change(c, p, g);
    case RULE_RMSPROP:
        return rmsprop_change(&j->plan, c, p, g);
    case RULE_ADAM:
        return adam_change(&j->plan, c, p, g);
    case RULE_LAMB:
        if (!j->partials)
            return lamb_direction(c, advance_moments(c, p, g), w) * c->rate;
        moments advanced = {vec_load_first(p.s0 + p.at, p.count), vec_load_first(p.s1 + p.at, p.count)};
        return lamb_direction(c, advanced, w) * c->rate;
    }
    __builtin_unreachable();
}

INLINE void update_vector(update_rule rule, const job *j, const coefficients *c, run r, int64_t i, int64_t count) {
    state_vectors p = {j->s0, j->s1, j->s2, r.in_weights + i, count};
    vec w = vec_load_first(j->w + p.at, count), g = vec_zero();
    if (rule != RULE_DECAY)
        g = adjusted_gradient(c, vec_load_first(j->g + r.in_gradient + i, count), w);
    if (c->decays)
        w *= c->decay_factor;
    vec_store_first(j->w + p.at, shrunk(c, w - change_of(rule, j, c, p, g, w)), count);
}

/* `rule` is a constant. */
INLINE void update_run(update_rule rule, const job *j, const coefficients *c, run r) {
    int64_t i = 0;
    for (; i + LANES <= r.length; i += LANES)
        update_vector(rule, j, c, r, i, LANES);
    if (i < r.length)
        update_vector(rule, j, c, r, i, r.length - i);
}

static void update_task(const void *context, int64_t task, UNUSED void *scratch) {
    const job j = *(const job *)context;
    coefficients c = coefficients_of(context);
    if (j.partials)
        c.rate = (float)(j.step.rate * trust_ratio(context));
    for (range left = task_elements(&j, task); left.begin < left.end;) {
        run r = run_at(&j, left.begin, left.end);
        prefetch_row_after(&j, left.begin);
        set_age(&c, &j, r.age);
        UNROLL
        for (int rule = RULE_DECAY; rule <= RULE_LAMB; rule++)
            if (j.plan.rule == (update_rule)rule)
                update_run((update_rule)rule, &j, &c, r);
        left.begin += r.length;
    }
}

status update(const update_plan *plan, update_step step, float *w, const float *g, float *s0, float *s1, float *s2,
              const float *scale, const int32_t *rows, const int32_t *ages) {
    int64_t size = plan->rows * plan->width;
    int threads = threads_for((double)size * (plan->rule <= RULE_SGD ? 0.7 : 1.5));
    job j = {*plan, step, w, s0, s1, s2, g, scale, rows, ages, tasks_for(threads, size / LINE_FLOATS), NULL};
    if (plan->rule != RULE_LAMB || !plan->trust_ratio)
        return parallel_for(threads, j.tasks, update_task, &j, 0);
    j.partials = workspace_acquire(sizeof(square_sums) * j.tasks);
    bool failed = !j.partials || parallel_for(threads, j.tasks, measure_task, &j, 0) ||
                  parallel_for(threads, j.tasks, update_task, &j, 0);
    workspace_release(j.partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

status update_all(int64_t count, const update_member *members, const update_step *steps, float *const *gradients,
                  const float *scale) {
    for (int64_t i = 0; i < count; i++) {
        const update_member *m = &members[i];
        if (update(&m->plan, steps[m->choice], m->w, gradients[i], m->s0, m->s1, m->s2, scale, NULL, NULL))
            return STATUS_NO_MEMORY;
    }
    return STATUS_OK;
}
