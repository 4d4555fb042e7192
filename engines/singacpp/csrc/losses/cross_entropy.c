/* Softmax cross-entropy, with class weights w and smoothed targets t. The probabilities are not saved, since
   recomputing them is as quick as reading them back. */
#include "api/losses.h"
#include "layers/row_math.h"
#include "runtime/ranges.h"

typedef struct {
    cross_entropy problem;
    float scale;
    float *output;
} pass;

/* Whether w·t is 0 everywhere except at the label. */
INLINE bool is_one_hot(const cross_entropy *p) { return p->labels && p->smoothing == 0; }

/* w·t from column j on, and 0 beyond the row. */
INLINE vec weighted_targets(const cross_entropy *p, int64_t row, int64_t j) {
    int64_t count = p->cols - j;
    vec t = p->labels ? vec_where(vec_lane_numbers() == (int32_t)max64(p->labels[row] - j, -1), vec_splat(1))
                      : vec_load_first(p->distributions + row * p->cols + j, count);
    t = t * (float)(1 - p->smoothing) + (float)(p->smoothing / (double)p->cols);
    return p->class_weights ? t * vec_load_first(p->class_weights + j, count) : vec_where(vec_first_lanes(count), t);
}

static float row_loss(const cross_entropy *p, int64_t row) {
    const float *x = p->x + row * p->cols;
    float max = row_max(x, p->cols);
    double exp_sum = row_exp_sum(x, p->cols, max, NULL), mass, shortfall; /* shortfall = Σ w·t·(max - x) */
    if (is_one_hot(p)) {
        mass = p->class_weights ? p->class_weights[p->labels[row]] : 1;
        shortfall = mass ? mass * ((double)max - x[p->labels[row]]) : 0;
    } else {
        wide_vec masses = {0}, shortfalls = {0};
        for (int64_t j = 0; j < p->cols; j += LANES) {
            vec t = weighted_targets(p, row, j);
            wide_add(&masses, t);
            /* Halved, because the difference of two floats can overflow. */
            wide_add_product(&shortfalls, t, vec_where(t != 0, max / 2 - vec_load_first(x + j, p->cols - j) / 2));
        }
        mass = wide_total(masses), shortfall = 2 * wide_total(shortfalls);
    }
    p->summaries[row] = (softmax_summary){max, (float)exp_sum, (float)mass};
    return (float)(shortfall + (mass ? mass * log(exp_sum) : 0));
}

static void forward_rows(const void *context, range rows, UNUSED void *scratch) {
    const pass *f = context;
    for (int64_t row = rows.begin; row < rows.end; row++)
        f->output[row] = !f->problem.keep || f->problem.keep[row] ? row_loss(&f->problem, row) : 0;
}

static void backward_rows(const void *context, range rows, UNUSED void *scratch) {
    const pass b = *(const pass *)context;
    const cross_entropy *p = &b.problem;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = p->x + row * p->cols;
        float *dx = b.output + row * p->cols;
        if (p->keep && !p->keep[row]) {
            memset(dx, 0, p->cols * sizeof *dx);
            continue;
        }
        softmax_summary s = p->summaries[row];
        float factor = s.mass / s.exp_sum;
        for (int64_t j = 0; j < p->cols; j += LANES) {
            vec gradient = vec_exp_negative(vec_load_padded(x + j, p->cols - j, s.max) - s.max) * factor;
            if (!is_one_hot(p) || (j <= p->labels[row] && p->labels[row] < j + LANES))
                gradient -= weighted_targets(p, row, j);
            vec_store_first(dx + j, gradient * b.scale, p->cols - j);
        }
    }
}

status cross_entropy_forward(const cross_entropy *problem, float *losses) {
    pass p = {*problem, 0, losses};
    return parallel_ranges(problem->rows, 1, row_cycles(problem->cols, 1.5), forward_rows, &p, 0);
}

status cross_entropy_backward(const cross_entropy *problem, float scale, float *dx) {
    pass p = {*problem, scale, dx};
    return parallel_ranges(problem->rows, 1, row_cycles(problem->cols, 1), backward_rows, &p, 0);
}

/* Each row's gradient is made while the row is still in the cache. */
static void forward_and_backward_rows(const void *context, range rows, void *scratch) {
    const pass *passes = context;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        forward_rows(&passes[0], (range){row, row + 1}, scratch);
        backward_rows(&passes[1], (range){row, row + 1}, scratch);
    }
}

status cross_entropy_with_gradient(const cross_entropy *problem, float *losses, float *dx) {
    pass passes[2] = {{*problem, 0, losses}, {*problem, 1, dx}};
    return parallel_ranges(problem->rows, 1, row_cycles(problem->cols, 2.5), forward_and_backward_rows, passes, 0);
}
