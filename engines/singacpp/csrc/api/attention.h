/* Attention. The contract is that of singa.engine.specs.Attention. */
#pragma once
#include "api/runtime.h"

typedef struct {
    int64_t batch, heads, key_heads, queries, keys, width;
    float scale;
    bool causal;
    uint32_t threshold;  /* as in dropout_mask; 0 for no dropout */
    float dropout_scale; /* multiplies the weights that dropout keeps */
    precision precision;
} attention_plan;

/* An array [batch][heads][steps][columns] with a column stride of 1. */
typedef struct {
    float *data;
    int64_t sample_stride, head_stride, step_stride;
} head_array;

typedef struct {
    head_array q, k, v;
    head_array mask;                            /* its data may be NULL */
    bool mask_has_columns;                      /* if false, one mask value applies to all keys */
    const int32_t *query_lengths, *key_lengths; /* each may be NULL */
    random_draw draw;
    head_array y;
    /* Written by the forward pass and read by the backward pass, for each query of each head: */
    float *statistics;   /* the softmax's maximum and sum */
    uint16_t *keep_bits; /* the dropout mask, one element for each vector of keys; NULL to draw it again */
} attention_arrays;

status attention_forward(const attention_plan *plan, const attention_arrays *arrays);

/* A gradient that is not wanted has NULL data. dk and dv are either both wanted or both NULL. */
typedef struct {
    head_array dy, dq, dk, dv;
} attention_gradients;

status attention_backward(const attention_plan *plan, const attention_arrays *arrays,
                          const attention_gradients *gradients);
