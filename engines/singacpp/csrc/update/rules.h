/* The update of one vector of weights. The numbered steps are those of singa.engine.specs.Update. */
#pragma once
#include "api/update.h"
#include "runtime/double_math.h"

/* A step's settings in the form that the loops use: computed in double precision, and rounded once. */
typedef struct {
    float scale, clip, l2;
    float rate, momentum, epsilon, weight_decay;
    float beta_1, beta_2, one_minus_beta_1, one_minus_beta_2;
    float adam_rate, unbias_1, unbias_2;
    /* These depend on the row's age. */
    float decay_factor, rho_factor, shrink_by, shrink_factor;
    bool adjusts_gradient, decays, shrinks;
} coefficients;

/* The optimizer's states for the vector at element `at`, which has `count` valid lanes. */
typedef struct {
    float *s0, *s1, *s2;
    int64_t at, count;
} state_vectors;

/* Sets state = decay · state + term, and returns the new value. */
INLINE vec accumulate(float *state, state_vectors p, float decay, vec term) {
    vec value = vec_fma(vec_load_first(state + p.at, p.count), vec_splat(decay), term);
    vec_store_first(state + p.at, value, p.count);
    return value;
}

/* Step 1: scaling, clipping and the L2 term. */
INLINE vec adjusted_gradient(const coefficients *c, vec g, vec w) {
    if (!c->adjusts_gradient)
        return g;
    g = vec_clamp(g * c->scale, vec_splat(-c->clip), vec_splat(c->clip));
    return c->l2 ? vec_fma(w, vec_splat(c->l2), g) : g;
}

/* Step 3. Each rule advances its state, and returns the amount to subtract from the weights. */

INLINE vec sgd_change(const update_plan *plan, const coefficients *c, state_vectors p, vec g) {
    vec change = g * c->rate;
    if (!plan->momentum)
        return change;
    vec velocity = accumulate(p.s0, p, c->momentum, change);
    return plan->nesterov ? vec_fma(velocity, vec_splat(c->momentum), change) : velocity;
}

INLINE vec adagrad_change(const coefficients *c, state_vectors p, vec g) {
    return g * c->rate / vec_sqrt(accumulate(p.s0, p, 1, g * g) + c->epsilon);
}

INLINE vec rmsprop_change(const update_plan *plan, const coefficients *c, state_vectors p, vec g) {
    vec second_moment = accumulate(p.s0, p, c->rho_factor, g * c->one_minus_beta_2 * g);
    if (plan->centered) {
        vec mean = accumulate(p.s1, p, c->rho_factor, g * c->one_minus_beta_2);
        second_moment = vec_relu(vec_fma(-mean, mean, second_moment));
    }
    vec change = g * c->rate /
                 (plan->epsilon_inside ? vec_sqrt(second_moment + c->epsilon) : vec_sqrt(second_moment) + c->epsilon);
    return plan->momentum ? accumulate(plan->centered ? p.s2 : p.s1, p, c->momentum, change) : change;
}

typedef struct {
    vec first, second;
} moments;

INLINE moments advance_moments(const coefficients *c, state_vectors p, vec g) {
    return (moments){accumulate(p.s0, p, c->beta_1, g * c->one_minus_beta_1),
                     accumulate(p.s1, p, c->beta_2, g * c->one_minus_beta_2 * g)};
}

INLINE vec adam_change(const update_plan *plan, const coefficients *c, state_vectors p, vec g) {
    moments m = advance_moments(c, p, g);
    if (plan->amsgrad) {
        m.second = vec_max(m.second, vec_load_first(p.s2 + p.at, p.count));
        vec_store_first(p.s2 + p.at, m.second, p.count);
    }
    return m.first * c->adam_rate / (vec_sqrt(m.second) + c->epsilon);
}

/* LAMB's direction u, from moments that have already been advanced. */
INLINE vec lamb_direction(const coefficients *c, moments m, vec w) {
    return m.first * c->unbias_1 / (vec_sqrt(m.second * c->unbias_2) + c->epsilon) + w * c->weight_decay;
}

/* Step 4: L1 and L2 shrinkage. */
INLINE vec shrunk(const coefficients *c, vec w) {
    return c->shrinks ? vec_copysign(vec_relu(vec_abs(w) - c->shrink_by), w) * c->shrink_factor : w;
}
