/* One stack of a recurrent layer. singa.engine.specs.Recurrent has the formulas and the order of the weights.

   The work is laid out in packed rows: one for each step of each sequence, and none for padding. The sequences are
   sorted by decreasing length, and a sequence's place in that order is its *slot*. Step s has a row for each slot whose
   sequence is longer than s. The reverse direction counts its steps from the end of each sequence, so the two
   directions differ only in which position of x a row stands for. */
#pragma once
#include "api/runtime.h"

typedef enum { CELL_TANH, CELL_RELU, CELL_LSTM, CELL_GRU } cell_mode;

typedef struct {
    cell_mode mode;
    int64_t inputs, hidden, gates, directions;
    bool skip;
    precision precision;
} rnn_plan;

typedef struct {
    int64_t steps;
    const int64_t *starts;    /* [steps + 1]: the first row of each step, and the number of rows */
    const int64_t *positions; /* [directions][rows]: the row's place in x and y, as sequence · length + time */
} rnn_schedule;

/* rnn_pack converts the recurrent matrices to the layout that the forward pass reads, in rnn_packed_floats() floats. */
int64_t rnn_packed_floats(const rnn_plan *plan);
status rnn_pack(const rnn_plan *plan, const float *weights, float *packed);

/* The size of `tape`, in which the forward pass saves what the backward pass needs. */
int64_t rnn_tape_floats(const rnn_plan *plan, int64_t rows);

/* h and c are [directions][slots][hidden]. They hold the initial states on entry, and the final states on return. Only
   'lstm' uses c. The padded positions of y are not written. */
status rnn_forward(const rnn_plan *plan, const rnn_schedule *schedule, const float *x, const float *weights,
                   const float *packed, float *h, float *c, float *y, float *tape);

/* The size of `spare`, the backward pass's temporary buffer. */
int64_t rnn_spare_floats(const rnn_plan *plan, int64_t rows);

/* dh and dc hold the gradients of the final states on entry, and of the initial states on return if `states_wanted`. A
   NULL dy stands for zeros. dx and dweights are NULL if unwanted. The padded positions of dx are not written. */
status rnn_backward(const rnn_plan *plan, const rnn_schedule *schedule, const float *weights, float *tape,
                    const float *dy, float *dh, float *dc, bool states_wanted, float *dx, float *dweights,
                    float *spare);
