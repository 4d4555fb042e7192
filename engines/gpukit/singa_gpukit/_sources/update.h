// The optimizer update, built for one RULE. The numbered steps are those of specs.Update.

enum Rule { DECAY, SGD, ADAGRAD, RMSPROP, ADAM, LAMB };
enum Option { MOMENTUM = 1, NESTEROV = 2, CENTERED = 4, EPSILON_INSIDE = 8, AMSGRAD = 16 };

// The numbers that depend on how many steps ago a row was last updated. The host computes them in double precision.
typedef struct {
    float decay, keep_2, shrink_l1, shrink_l2;
} Aged;

// keep_n is beta_n, and fresh_n is 1 - beta_n.
typedef struct {
    float clip, l2, keep_1, fresh_1, fresh_2, epsilon, rate, momentum;
    Aged by;
} Step;

// A parameter and its state. The arrays that the rule does not use are null.
typedef struct {
    GLOBAL Pack *w, *s0, *s1, *s2;
    int count, options;
} Parameter;

// Step 1: the gradient after scaling, clipping and the L2 term.
FUNCTION float prepared(float g, float w, float scale, float clip, float l2) {
    g = at_most(at_least(g * scale, -clip), clip);
    return l2 == 0.0f ? g : g + l2 * w;
}

FUNCTION float blend(float *state, float keep, float fresh) { return *state = keep * *state + fresh; }

// Advances one element's state, and returns its new value. For LAMB, g is the direction that lamb_direction made.
FUNCTION float updated(float w, float g, float *s0, float *s1, float *s2, float scale, int options, Step step) {
    const Aged by = step.by;
    const float gradient = RULE == DECAY ? 0.0f : RULE == LAMB ? g : prepared(g, w, scale, step.clip, step.l2);
    float change = step.rate * gradient;
    if (RULE == SGD && options & MOMENTUM) {
        const float velocity = blend(s0, step.momentum, change);
        change = options & NESTEROV ? step.momentum * velocity + change : velocity;
    } else if (RULE == ADAGRAD) {
        change /= sqrt(blend(s0, 1.0f, gradient * gradient) + step.epsilon);
    } else if (RULE == RMSPROP) {
        float spread = blend(s0, by.keep_2, step.fresh_2 * gradient * gradient);
        if (options & CENTERED) {
            const float mean = blend(s1, by.keep_2, step.fresh_2 * gradient);
            spread = at_least(spread - mean * mean, 0.0f);
        }
        change /= options & EPSILON_INSIDE ? sqrt(spread + step.epsilon) : sqrt(spread) + step.epsilon;
        if (options & MOMENTUM) { // its velocity is the last of its states
            change = step.momentum * (options & CENTERED ? *s2 : *s1) + change;
            *s1 = options & CENTERED ? *s1 : change;
            *s2 = change;
        }
    } else if (RULE == ADAM) {
        float spread = blend(s1, by.keep_2, step.fresh_2 * gradient * gradient);
        if (options & AMSGRAD)
            spread = *s2 = *s2 != *s2 ? *s2 : at_least(spread, *s2);
        change = step.rate * blend(s0, step.keep_1, step.fresh_1 * gradient) / (sqrt(spread) + step.epsilon);
    }
    float value = w * by.decay - change;              // steps 2 and 3
    if (by.shrink_l1 != 0.0f || by.shrink_l2 != 0.0f) // step 4
        value = copysign(at_least(fabs(value) - by.shrink_l1, 0.0f), value) / (1.0f + by.shrink_l2);
    return value;
}

// Whether the rule has that state array. Where the rule alone decides, the loop needs no test for null.
#define HAS_S0 (RULE == SGD ? p.s0 != 0 : RULE != DECAY && RULE != LAMB)
#define HAS_S1 (RULE == RMSPROP ? p.s1 != 0 : RULE == ADAM)
#define HAS_S2 ((RULE == RMSPROP || RULE == ADAM) && p.s2 != 0)

#define ELEMENT(packs, i) packs[(uint)(i) / PACK].at[(uint)(i) % PACK]

FUNCTION void update_element(Parameter p, int cell, float g, float scale, Step step) {
    float s0 = HAS_S0 ? ELEMENT(p.s0, cell) : 0.0f, s1 = HAS_S1 ? ELEMENT(p.s1, cell) : 0.0f,
          s2 = HAS_S2 ? ELEMENT(p.s2, cell) : 0.0f;
    ELEMENT(p.w, cell) = updated(ELEMENT(p.w, cell), g, &s0, &s1, &s2, scale, p.options, step);
    if (HAS_S0)
        ELEMENT(p.s0, cell) = s0;
    if (HAS_S1)
        ELEMENT(p.s1, cell) = s1;
    if (HAS_S2)
        ELEMENT(p.s2, cell) = s2;
}

FUNCTION void update_pack(Parameter p, int i, Pack g, float scale, Step step) {
    const Pack old = p.w[i], none = pack_of(0.0f);
    Pack s0 = none, s1 = none, s2 = none;
    if (HAS_S0)
        s0 = p.s0[i];
    if (HAS_S1)
        s1 = p.s1[i];
    if (HAS_S2)
        s2 = p.s2[i];
    STORE(p.w[i], j, updated(old.at[j], g.at[j], &s0.at[j], &s1.at[j], &s2.at[j], scale, p.options, step));
    if (HAS_S0)
        p.s0[i] = s0;
    if (HAS_S1)
        p.s1[i] = s1;
    if (HAS_S2)
        p.s2[i] = s2;
}

// Updates span number `span` of a dense parameter: its whole packs, and then any elements that are left.
FUNCTION void update_span(Parameter p, GLOBAL const Pack *g, int span, float scale, Step step) {
    const int end = min(p.count, (span + 1) * SPAN);
    ROLLED_IF_PACKED
    for (int i = span * (SPAN / PACK) + ITEM_ID; i < end / PACK; i += GROUP)
        update_pack(p, i, RULE == DECAY ? pack_of(0.0f) : g[i], scale, step);
    if (ITEM_ID < end % PACK)
        update_element(p, end - 1 - ITEM_ID, RULE == DECAY ? 0.0f : ELEMENT(g, end - 1 - ITEM_ID), scale, step);
}
