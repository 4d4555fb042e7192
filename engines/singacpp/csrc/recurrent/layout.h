/* Where things are in a recurrent layer's arrays. */
#pragma once
#include "api/recurrent.h"
#include "runtime/ranges.h"
#include "runtime/simd.h"

INLINE int64_t all_gates(const rnn_plan *plan) { return plan->gates * plan->hidden; }

/* The offsets of one direction's parts in the flat weights. */
typedef struct {
    int64_t input_matrix, state_matrix, input_bias, state_bias;
} weight_offsets;

INLINE weight_offsets weights_of(const rnn_plan *plan, int64_t direction) {
    int64_t gates = all_gates(plan), matrices = gates * (plan->inputs + plan->hidden);
    int64_t first_matrix = direction * matrices, first_bias = plan->directions * matrices + direction * 2 * gates;
    return (weight_offsets){first_matrix, first_matrix + gates * plan->inputs, first_bias, first_bias + gates};
}

/* One direction's part of the tape: three matrices with a row for each packed row. */
typedef struct {
    float *inputs; /* x */
    float *states; /* h before the step */
    float *gates;  /* W·x + bW, which each step overwrites with the gates' values. One more block of columns follows:
                      c before the step for 'lstm', and the candidate's R·h + bR for 'gru'. */
    int64_t input_stride, state_stride, gate_stride;
} direction_tape;

INLINE direction_tape tape_strides(const rnn_plan *plan) {
    return (direction_tape){.input_stride = unaliased_stride(plan->inputs),
                            .state_stride = unaliased_stride(plan->hidden),
                            .gate_stride = unaliased_stride(all_gates(plan) + (plan->gates > 1 ? plan->hidden : 0))};
}

INLINE int64_t tape_floats(direction_tape t, int64_t rows) {
    return rows * (t.input_stride + t.state_stride + t.gate_stride);
}

INLINE direction_tape tape_of(const rnn_plan *plan, int64_t rows, float *tape, int64_t direction) {
    direction_tape t = tape_strides(plan);
    t.inputs = tape + direction * tape_floats(t, rows);
    t.states = t.inputs + rows * t.input_stride;
    t.gates = t.states + rows * t.state_stride;
    return t;
}

INLINE int64_t row_count(const rnn_schedule *schedule) { return schedule->starts[schedule->steps]; }

/* How many sequences are still running at a step. Before step 0 that is all of them, and after the last step none. */
INLINE int64_t running(const rnn_schedule *schedule, int64_t step) {
    step = max64(step, 0);
    return step < schedule->steps ? schedule->starts[step + 1] - schedule->starts[step] : 0;
}
