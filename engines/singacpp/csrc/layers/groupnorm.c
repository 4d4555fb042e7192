/* Group normalisation. A task takes a whole sample if it can, so that the second pass finds it in the cache. */
#include <stdatomic.h>

#include "api/batchnorm.h"
#include "api/tensor.h"
#include "runtime/parallel.h"
#include "runtime/workspace.h"

typedef struct {
    const batchnorm_plan *plan;
    const float *x, *gamma, *beta, *dy;
    float *tables, *output;
    float *partials; /* each sample's part of dgamma, and then of dbeta */
    atomic_bool *failed;
} groupnorm;

static void forward_sample(const void *context, int64_t sample, UNUSED void *scratch) {
    const groupnorm *n = context;
    int64_t size = n->plan->pixels * n->plan->channels, at = sample * size;
    float *table = n->tables + sample * BN_ROWS * n->plan->channels;
    if (batchnorm_prepare(n->plan, n->x + at, n->gamma, n->beta, NULL, NULL, table) ||
        batchnorm_apply(n->plan, size, table, n->x + at, NULL, n->output + at))
        *n->failed = true;
}

static void backward_sample(const void *context, int64_t sample, UNUSED void *scratch) {
    const groupnorm *n = context;
    int64_t channels = n->plan->channels, size = n->plan->pixels * channels, at = sample * size;
    float *table = n->tables + sample * BN_ROWS * channels, *partial = n->partials + sample * 2 * channels;
    if (batchnorm_sum_gradients(n->plan, size, table, n->x + at, NULL, n->dy + at, NULL, partial, partial + channels) ||
        (n->output &&
         batchnorm_input_gradient(n->plan, table, n->x + at, n->dy + at, n->plan->rectified, n->output + at)))
        *n->failed = true;
}

/* With too few samples to balance the threads, the samples run in turn, and each is split among the threads. */
static status for_each_sample(groupnorm n, int64_t batch, task_function *function) {
    atomic_bool failed = false;
    n.failed = &failed;
    int threads = threads_for(0.8 * (double)(batch * n.plan->pixels * n.plan->channels));
    if (batch % threads == 0 || batch >= 4 * threads)
        return parallel_for(threads, batch, function, &n, 0) || failed ? STATUS_NO_MEMORY : STATUS_OK;
    for (int64_t sample = 0; sample < batch; sample++)
        function(&n, sample, NULL);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}

status groupnorm_forward(const batchnorm_plan *plan, int64_t batch, const float *x, const float *gamma,
                         const float *beta, float *tables, float *y) {
    return for_each_sample((groupnorm){plan, x, gamma, beta, .tables = tables, .output = y}, batch, forward_sample);
}

status groupnorm_backward(const batchnorm_plan *plan, int64_t batch, float *tables, const float *x, const float *dy,
                          float *dx, float *dgamma, float *dbeta) {
    int64_t channels = plan->channels;
    float *partials = workspace_acquire(sizeof(float) * batch * 2 * channels);
    groupnorm n = {plan, x, .dy = dy, .tables = tables, .output = dx, .partials = partials};
    bool failed = !partials || for_each_sample(n, batch, backward_sample) ||
                  reduce_columns(REDUCE_SUM, batch, channels, partials, 2 * channels, dgamma) ||
                  reduce_columns(REDUCE_SUM, batch, channels, partials + channels, 2 * channels, dbeta);
    workspace_release(partials);
    return failed ? STATUS_NO_MEMORY : STATUS_OK;
}
