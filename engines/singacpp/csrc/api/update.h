/* The optimizer update. singa.engine.specs.Update has the formulas. */
#pragma once
#include "api/runtime.h"

typedef enum { RULE_DECAY, RULE_SGD, RULE_ADAGRAD, RULE_RMSPROP, RULE_ADAM, RULE_LAMB } update_rule;

typedef struct {
    update_rule rule;
    int64_t rows, width; /* of the gradient */
    bool momentum, nesterov, centered, epsilon_inside, amsgrad, trust_ratio;
} update_plan;

/* singa.engine.specs.Step, field for field. */
typedef struct {
    double rate, momentum, beta_1, beta_2, epsilon, correction_1, correction_2;
    double clip, l2, weight_decay, shrink_l1, shrink_l2;
} update_step;

/* Whatever the plan does not use is NULL, and so may `scale` be. `rows` and `ages` make the update sparse. */
status update(const update_plan *plan, update_step step, float *w, const float *g, float *s0, float *s1, float *s2,
              const float *scale, const int32_t *rows, const int32_t *ages);

/* One parameter of a batch of dense updates. */
typedef struct {
    update_plan plan;
    int64_t choice; /* which of the steps it takes */
    float *w, *s0, *s1, *s2;
} update_member;

status update_all(int64_t count, const update_member *members, const update_step *steps, float *const *gradients,
                  const float *scale);
