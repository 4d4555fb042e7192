/* W·x for all the gates and steps is one large product. Only R·h is left for the loop over time. */
#include "recurrent/cells.h"
#include "recurrent/time_loop.h"

/* The packed R holds, for each direction and gate, the transpose of that gate's hidden x hidden matrix. */
INLINE int64_t packed_offset(const rnn_plan *plan, int64_t direction, int64_t gate, int64_t unit) {
    int64_t square = gemm_packed_floats(plan->precision, plan->hidden, plan->hidden);
    return (direction * plan->gates + gate) * square + gemm_packed_floats(plan->precision, plan->hidden, unit);
}

int64_t rnn_packed_floats(const rnn_plan *plan) { return packed_offset(plan, plan->directions, 0, 0); }

typedef struct {
    const rnn_plan *plan;
    const float *weights;
    float *packed;
} packing;

static void pack_panel(const void *context, int64_t task, UNUSED void *scratch) {
    const packing *p = context;
    const rnn_plan *plan = p->plan;
    int64_t hidden = plan->hidden, gate = task % plan->gates, panels = ceil_div(hidden, PANEL_COLS);
    int64_t unit = task / plan->gates % panels * PANEL_COLS, direction = task / plan->gates / panels;
    const float *rows = p->weights + weights_of(plan, direction).state_matrix + (gate * hidden + unit) * hidden;
    gemm_pack(plan->precision, hidden, min64(PANEL_COLS, hidden - unit), transposed(row_major(rows, hidden)),
              p->packed + packed_offset(plan, direction, gate, unit));
}

status rnn_pack(const rnn_plan *plan, const float *weights, float *packed) {
    int64_t panels = plan->directions * plan->gates * ceil_div(plan->hidden, PANEL_COLS);
    return parallel_for(threads_for((double)rnn_packed_floats(plan)), panels, pack_panel,
                        &(packing){plan, weights, packed}, 0);
}

int64_t rnn_tape_floats(const rnn_plan *plan, int64_t rows) {
    return plan->directions * tape_floats(tape_strides(plan), rows);
}

typedef struct {
    rnn_plan plan;
    rnn_schedule schedule;
    const float *x, *weights, *packed;
    float *h, *c, *y, *tape;
} pass;

/* Puts the inputs and the first states on the tape. */
static void gather_inputs(const void *context, range rows, UNUSED void *scratch) {
    const pass *p = context;
    int64_t total = row_count(&p->schedule), batch = running(&p->schedule, 0);
    int64_t inputs = p->plan.inputs, hidden = p->plan.hidden;
    for (int64_t direction = 0; direction < p->plan.directions; direction++) {
        direction_tape t = tape_of(&p->plan, total, p->tape, direction);
        const float *bias = p->weights + weights_of(&p->plan, direction).input_bias;
        for (int64_t row = rows.begin; row < rows.end; row++) {
            const float *x = p->x + p->schedule.positions[direction * total + row] * inputs;
            if (row < batch)
                memcpy(t.states + row * t.state_stride, p->h + (direction * batch + row) * hidden, hidden * sizeof *x);
            if (!p->plan.skip)
                memcpy(t.inputs + row * t.input_stride, x, inputs * sizeof *x);
            for (int64_t gate = 0; p->plan.skip && gate < p->plan.gates; gate++)
                for (int64_t j = 0; j < hidden; j++)
                    t.gates[row * t.gate_stride + gate * hidden + j] = x[j] + bias[gate * hidden + j];
        }
    }
}

/* Applies the cell to a block whose gates have been summed. `mode` must be a constant. */
INLINE void advance_cells(cell_mode mode, const pass *p, block b, direction_tape t) {
    const rnn_schedule *schedule = &p->schedule;
    int64_t hidden = p->plan.hidden, continuing = running(schedule, b.step + 1);
    for (int64_t slot = b.slots.begin; slot < b.slots.end; slot++) {
        int64_t row = schedule->starts[b.step] + slot, state = (b.direction * running(schedule, 0) + slot) * hidden;
        int64_t position = schedule->positions[b.direction * row_count(schedule) + row];
        float *y = p->y + (position * p->plan.directions + b.direction) * hidden;
        float *next =
            slot < continuing ? t.states + (schedule->starts[b.step + 1] + slot) * t.state_stride : p->h + state;
        for (int64_t j = b.units.begin; j < b.units.end; j += LANES) {
            int64_t count = b.units.end - j;
            gate_vectors gates = {t.gates + row * t.gate_stride + j, hidden, count};
            vec h = mode == CELL_LSTM  ? lstm_forward(gates, (gate_vectors){p->c + state + j, 0, count})
                    : mode == CELL_GRU ? gru_forward(gates, vec_load_first(t.states + row * t.state_stride + j, count))
                                       : plain_forward(mode, gates);
            vec_store_first(y + j, h, count);
            vec_store_first(next + j, h, count);
        }
    }
}

static void advance_block(const void *context, block b) {
    const pass p = *(const pass *)context;
    direction_tape t = tape_of(&p.plan, row_count(&p.schedule), p.tape, b.direction);
    int64_t hidden = p.plan.hidden, row = p.schedule.starts[b.step] + b.slots.begin;
    const float *bias = p.weights + weights_of(&p.plan, b.direction).state_bias + b.units.begin;
    for (int64_t gate = 0; gate < p.plan.gates; gate++) {
        bool separate = p.plan.mode == CELL_GRU && gate == NEW;
        float *sums = t.gates + row * t.gate_stride + (separate ? NEW_FROM_STATE : gate) * hidden + b.units.begin;
        gemm_packed(p.plan.precision, b.slots.end - b.slots.begin, b.units.end - b.units.begin, hidden,
                    row_major(t.states + row * t.state_stride, t.state_stride),
                    p.packed + packed_offset(&p.plan, b.direction, gate, b.units.begin),
                    (gemm_output){sums, t.gate_stride, separate ? NULL : sums, bias + gate * hidden, false});
    }
    UNROLL
    for (int mode = CELL_TANH; mode <= CELL_GRU; mode++)
        if (p.plan.mode == (cell_mode)mode)
            advance_cells((cell_mode)mode, &p, b, t);
}

status rnn_forward(const rnn_plan *plan, const rnn_schedule *schedule, const float *x, const float *weights,
                   const float *packed, float *h, float *c, float *y, float *tape) {
    pass p = {*plan, *schedule, x, weights, packed, h, c, y, tape};
    int64_t rows = row_count(schedule);
    status result =
        parallel_ranges(rows, 1, 20 + 0.4 * (double)(plan->directions * plan->inputs), gather_inputs, &p, 0);
    for (int64_t direction = 0; !result && !plan->skip && direction < plan->directions; direction++) {
        direction_tape t = tape_of(plan, rows, tape, direction);
        weight_offsets at = weights_of(plan, direction);
        result = gemm(plan->precision, rows, all_gates(plan), plan->inputs, row_major(t.inputs, t.input_stride),
                      transposed(row_major(weights + at.input_matrix, plan->inputs)),
                      (gemm_output){.data = t.gates, .stride = t.gate_stride, .bias = weights + at.input_bias});
    }
    return result ? result : run_steps(plan, schedule, 0, schedule->steps - 1, advance_block, &p);
}
