/* One stack of a recurrent layer. singa.engine.specs.Recurrent has the formulas and the order of the weights.

   The work is laid out in packed rows, one for each step of each sequence and none for padding. Sequences are sorted
   from the longest down into slots, and step s has a row for each slot that is still running. The reverse direction
   counts its steps from each sequence's own end, so the two differ only in which position a row stands for. */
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

/* The size of the recurrent matrices in the form that the forward pass reads, and the making of that. */
int64_t rnn_packed_floats(const rnn_plan *plan);
status rnn_pack(const rnn_plan *plan, const float *weights, float *packed);

/* The size of the forward pass's record. */
int64_t rnn_tape_floats(const rnn_plan *plan, int64_t rows);

/* h and c are [directions][slots][hidden]: they come in as the first states, and leave as the last. c is for 'lstm'.
   Positions of y that no row stands for are left as they are. */
status rnn_forward(const rnn_plan *plan, const rnn_schedule *schedule, const float *x, const float *weights,
                   const float *packed, float *h, float *c, float *y, float *tape);

/* The size of the backward pass's temporary memory. */
int64_t rnn_spare_floats(const rnn_plan *plan, int64_t rows);

/* dh and dc come in as the gradients of the last states, and leave as those of the first if wanted. dy may be NULL
   for zeros, and dx and dweights if they are not wanted. Positions of dx that no row stands for are left as they are.
 */
status rnn_backward(const rnn_plan *plan, const rnn_schedule *schedule, const float *weights, float *tape,
                    const float *dy, float *dh, float *dc, bool states_wanted, float *dx, float *dweights,
                    float *spare);
