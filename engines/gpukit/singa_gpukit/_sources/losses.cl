// Losses and metrics. All sweep a matrix of scores by whole rows. `keep` is null, or 0 for the rows to leave out.

#include "sweep.h"

#include "softmax.h"

FUNCTION bool is_kept(GLOBAL const int *keep, Share share) { return !keep || keep[share.channel]; }

// What the backward pass needs of a row.
typedef struct {
    Normalizer normalizer;
    float mass; // the sum of the weighted targets
} Row;

// One of `labels` and `distributions` is null. Label smoothing turns a target t into sharp · t + flat.
FUNCTION float weighted_target(int i, Share share, GLOBAL const int *labels, GLOBAL const float *distributions,
                               GLOBAL const float *weights, float sharp, float flat) {
    const int column = i - share.origin;
    const float target = sharp * (labels ? (labels[share.channel] == column ? 1.0f : 0.0f) : distributions[i]) + flat;
    return weights ? weights[column] * target : target;
}

KERNEL void softmax_loss(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                         GLOBAL const int *RESTRICT labels, GLOBAL const float *RESTRICT distributions,
                         GLOBAL const int *RESTRICT keep, GLOBAL const float *RESTRICT weights, float sharp, float flat,
                         GLOBAL Row *RESTRICT rows, GLOBAL float *RESTRICT losses) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const Normalizer normalizer = normalizer_of(x, share, scratch);
    float loss = 0.0f, mass = 0.0f;
    FOR_SHARE (i, share) {
        const float target = weighted_target(i, share, labels, distributions, weights, sharp, flat);
        const float term = target == 0.0f ? 0.0f : -target * log_probability(x[i], normalizer);
        {
            ANY_ORDER
            loss += term;
            mass += target;
        }
    }
    loss = team_sum(loss, share, scratch);
    const Row row = {normalizer, team_sum(mass, share, scratch)};
    if (share.leads) {
        losses[share.channel] = is_kept(keep, share) ? loss : 0.0f;
        rows[share.channel] = row;
    }
}

KERNEL void softmax_loss_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                                  GLOBAL const int *RESTRICT labels, GLOBAL const float *RESTRICT distributions,
                                  GLOBAL const int *RESTRICT keep, GLOBAL const float *RESTRICT weights, float sharp,
                                  float flat, GLOBAL const Row *RESTRICT rows, float scale, GLOBAL float *RESTRICT dx) {
    const Share share = share_of(sweep);
    const Row row = rows[share.channel];
    const bool kept = is_kept(keep, share);
    FOR_SHARE (i, share) {
        const float target = weighted_target(i, share, labels, distributions, weights, sharp, flat);
        dx[i] = kept ? scale * (exp(log_probability(x[i], row.normalizer)) * row.mass - target) : 0.0f;
    }
}

// The sigmoid cross entropy if `logistic`, and else the squared error.
KERNEL void pointwise_loss(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                           GLOBAL const float *RESTRICT target, GLOBAL const int *RESTRICT keep, int logistic,
                           GLOBAL float *RESTRICT losses) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float sum = 0.0f;
    FOR_SHARE (i, share) {
        const float error = x[i] - target[i];
        const float term =
            logistic ? at_least(x[i], 0.0f) - x[i] * target[i] + log1p(exp(-fabs(x[i]))) : 0.5f * error * error;
        {
            ANY_ORDER
            sum += term;
        }
    }
    sum = team_sum(sum, share, scratch);
    if (share.leads)
        losses[share.channel] = !is_kept(keep, share) ? 0.0f : logistic ? sum / share.part_size : sum;
}

KERNEL void pointwise_loss_backward(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                                    GLOBAL const float *RESTRICT target, GLOBAL const int *RESTRICT keep, int logistic,
                                    float scale, GLOBAL float *RESTRICT dx) {
    const Share share = share_of(sweep);
    const bool kept = is_kept(keep, share);
    FOR_SHARE (i, share)
        dx[i] = kept ? scale * ((logistic ? sigmoid(x[i]) : x[i]) - target[i]) : 0.0f;
}

// Whether score i outranks the rival's. A tie goes to the later one.
FUNCTION bool beats(GLOBAL const float *x, int i, int rival) { return i > rival ? x[i] >= x[rival] : x[i] > x[rival]; }

KERNEL void accuracy(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                     GLOBAL const int *RESTRICT labels, GLOBAL float *RESTRICT y) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    const int label = share.origin + labels[share.channel];
    float faults = 0.0f;
    FOR_SHARE (i, share)
        faults += beats(x, i, label) || x[i] != x[i] ? 1.0f : 0.0f;
    faults = team_sum(faults, share, scratch);
    if (share.leads)
        y[share.channel] = faults == 0.0f ? 1.0f : 0.0f;
}

// Ranks only the scores that have a target, and gives up on one as soon as k others beat it.
KERNEL void top_k(GLOBAL const Sweep *RESTRICT sweep, GLOBAL const float *RESTRICT x,
                  GLOBAL const float *RESTRICT target, int k, GLOBAL float *RESTRICT y) {
    SHARED float scratch[GROUP];
    const Share share = share_of(sweep);
    float hits = 0.0f;
    FOR_SHARE (i, share) {
        if (x[i] != x[i]) {
            hits = -INFINITY;
        } else if (target[i] != 0.0f) {
            int rank = 0;
            for (int j = share.origin + share.part_size - 1; j >= share.origin && rank < k; j--)
                rank += beats(x, j, i) ? 1 : 0;
            hits += rank < k ? 1.0f : 0.0f;
        }
    }
    hits = team_sum(hits, share, scratch);
    if (share.leads)
        y[share.channel] = fmax(hits, 0.0f);
}
