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

/* Updates w and the optimizer's states s0 to s2 in place. A state that the plan does not use is NULL. `scale` is NULL,
   or points to a factor for the gradient. `rows` and `ages` are NULL unless the update is sparse. */
status update(const update_plan *plan, update_step step, float *w, const float *g, float *s0, float *s1, float *s2,
              const float *scale, const int32_t *rows, const int32_t *ages);

/* One parameter of a batch of dense updates. */
typedef struct {
    update_plan plan;
    int64_t choice; /* its index in `steps` */
    float *w, *s0, *s1, *s2;
} update_member;

/* Applies `update` to each member, with gradients[i] for member i. */
status update_all(int64_t count, const update_member *members, const update_step *steps, float *const *gradients,
                  const float *scale);
