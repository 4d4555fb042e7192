/* Attention. The contract is that of singa.engine.specs.Attention. */
#pragma once
#include "api/runtime.h"

typedef struct {
    int64_t batch, heads, key_heads, queries, keys, width;
    float scale;
    bool causal;
    uint32_t threshold; /* of dropout, or 0 for none */
    float kept_scale;   /* what dropout multiplies the weights that it keeps by */
    precision precision;
} attention_plan;

/* An array [batch][heads][steps][columns], whose columns follow each other. */
typedef struct {
    float *data;
    int64_t sample_stride, head_stride, step_stride;
} head_array;

typedef struct {
    head_array q, k, v;
    head_array mask;                            /* its data may be NULL */
    bool mask_has_columns;                      /* if not, one value serves all keys */
    const int32_t *query_lengths, *key_lengths; /* each may be NULL */
    random_draw draw;
    head_array y;
    /* From the forward pass to the backward pass, for each query of each head: */
    float *statistics; /* two numbers */
    uint16_t *kept;    /* dropout's choices, an element for each vector of keys; or NULL, to draw them again */
} attention_arrays;

status attention_forward(const attention_plan *plan, const attention_arrays *arrays);

/* A gradient that is not wanted has NULL data. dk and dv are wanted together. */
typedef struct {
    head_array dy, dq, dk, dv;
} attention_gradients;

status attention_backward(const attention_plan *plan, const attention_arrays *arrays,
                          const attention_gradients *gradients);
