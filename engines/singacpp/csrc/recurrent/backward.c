/* The loop over time computes only the gradients of the gates. dx and dweights are then large products. */
#include "api/tensor.h"
#include "recurrent/cells.h"
#include "recurrent/time_loop.h"

typedef struct {
    rnn_plan plan;
    rnn_schedule schedule;
    const float *weights, *dy;
    float *tape, *dh, *dc, *dx, *spare;
    int64_t direction; /* for the passes that take one at a time */
} pass;

/* One direction's part of the temporary buffer. */
typedef struct {
    float *packed;  /* R */
    float *da, *db; /* the gradients of W·x + bW and of R·h + bR, for each packed row; one array except in 'gru' */
    float *dx;      /* for each packed row */
    int64_t stride, dx_stride;
} gradients;

INLINE int64_t gradient_stride(const rnn_plan *plan) {
    return unaliased_stride((plan->mode == CELL_GRU ? 2 : 1) * all_gates(plan));
}

INLINE int64_t packed_floats(const rnn_plan *plan) {
    return round_up(gemm_packed_floats(plan->precision, all_gates(plan), plan->hidden), LINE_FLOATS);
}

INLINE int64_t direction_floats(const rnn_plan *plan, int64_t rows) {
    return packed_floats(plan) + rows * gradient_stride(plan);
}

int64_t rnn_spare_floats(const rnn_plan *plan, int64_t rows) {
    return plan->directions * direction_floats(plan, rows) + rows * unaliased_stride(plan->inputs);
}

INLINE gradients gradients_of(const pass *p, int64_t direction) {
    const rnn_plan *plan = &p->plan;
    int64_t each = direction_floats(plan, row_count(&p->schedule));
    float *packed = p->spare + direction * each, *da = packed + packed_floats(plan);
    return (gradients){packed,
                       da,
                       plan->mode == CELL_GRU ? da + all_gates(plan) : da,
                       p->spare + plan->directions * each,
                       gradient_stride(plan),
                       unaliased_stride(plan->inputs)};
}

static void pack_panel(const void *context, int64_t task, UNUSED void *scratch) {
    const pass *p = context;
    int64_t hidden = p->plan.hidden, depth = all_gates(&p->plan), panels = ceil_div(hidden, PANEL_COLS);
    int64_t direction = task / panels, unit = task % panels * PANEL_COLS;
    const float *columns = p->weights + weights_of(&p->plan, direction).state_matrix + unit;
    gemm_pack(p->plan.precision, depth, min64(PANEL_COLS, hidden - unit), row_major(columns, hidden),
              gradients_of(p, direction).packed + gemm_packed_floats(p->plan.precision, depth, unit));
}

/* Runs a block's cells backward, and leaves in dh the gradient that reaches the previous h without passing through R.
   `mode` must be a constant. */
INLINE void reverse_cells(cell_mode mode, const pass *p, block b, direction_tape t, gradients g) {
    const rnn_schedule *schedule = &p->schedule;
    int64_t hidden = p->plan.hidden, rows = row_count(schedule);
    for (int64_t slot = b.slots.begin; slot < b.slots.end; slot++) {
        int64_t row = schedule->starts[b.step] + slot, state = (b.direction * running(schedule, 0) + slot) * hidden;
        int64_t output = (schedule->positions[b.direction * rows + row] * p->plan.directions + b.direction) * hidden;
        for (int64_t j = b.units.begin; j < b.units.end; j += LANES) {
            int64_t count = b.units.end - j;
            gate_vectors gates = {t.gates + row * t.gate_stride + j, hidden, count};
            gate_vectors da = {g.da + row * g.stride + j, hidden, count};
            vec dh = vec_load_first(p->dh + state + j, count), direct = vec_zero();
            if (p->dy)
                dh += vec_load_first(p->dy + output + j, count);
            if (mode == CELL_LSTM)
                lstm_backward(gates, dh, (gate_vectors){p->dc + state + j, 0, count}, da);
            else if (mode == CELL_GRU)
                direct = gru_backward(gates, vec_load_first(t.states + row * t.state_stride + j, count), dh, da,
                                      (gate_vectors){g.db + row * g.stride + j, hidden, count});
            else
                plain_backward(mode, gates, dh, da);
            vec_store_first(p->dh + state + j, direct, count);
        }
    }
}

/* Adds to dh the gradient that comes back through R from the next step, and then runs the cells backward. Step -1
   stands for the initial state, and has no cells. */
static void reverse_block(const void *context, block b) {
    const pass p = *(const pass *)context;
    gradients g = gradients_of(&p, b.direction);
    direction_tape t = tape_of(&p.plan, row_count(&p.schedule), p.tape, b.direction);
    int64_t depth = all_gates(&p.plan),
            continuing = min64(b.slots.end, running(&p.schedule, b.step + 1)) - b.slots.begin;
    if (continuing > 0) {
        float *dh = p.dh + (b.direction * running(&p.schedule, 0) + b.slots.begin) * p.plan.hidden + b.units.begin;
        gemm_packed(p.plan.precision, continuing, b.units.end - b.units.begin, depth,
                    row_major(g.db + (p.schedule.starts[b.step + 1] + b.slots.begin) * g.stride, g.stride),
                    g.packed + gemm_packed_floats(p.plan.precision, depth, b.units.begin),
                    (gemm_output){.data = dh, .stride = p.plan.hidden, .addend = dh});
    }
    UNROLL
    for (int mode = CELL_TANH; mode <= CELL_GRU; mode++)
        if (b.step >= 0 && p.plan.mode == (cell_mode)mode)
            reverse_cells((cell_mode)mode, &p, b, t, g);
}

/* Scatters one direction's part of dx from packed rows to their positions. With `skip`, that part is the sum of the
   gates' gradients. */
static void scatter_dx(const void *context, range rows, UNUSED void *scratch) {
    const pass *p = context;
    gradients g = gradients_of(p, p->direction);
    int64_t inputs = p->plan.inputs, terms = p->plan.skip ? p->plan.gates : 1;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *source = p->plan.skip ? g.da + row * g.stride : g.dx + row * g.dx_stride;
        float *dx = p->dx + p->schedule.positions[p->direction * row_count(&p->schedule) + row] * inputs;
        for (int64_t j = 0; j < inputs; j += LANES) {
            vec sum = p->direction ? vec_load_first(dx + j, inputs - j) : vec_zero();
            for (int64_t term = 0; term < terms; term++)
                sum += vec_load_first(source + term * inputs + j, inputs - j);
            vec_store_first(dx + j, sum, inputs - j);
        }
    }
}

static bool compute_dx(const pass *p) {
    const rnn_plan *plan = &p->plan;
    gradients g = gradients_of(p, p->direction);
    int64_t rows = row_count(&p->schedule);
    matrix w = row_major(p->weights + weights_of(plan, p->direction).input_matrix, plan->inputs);
    return (plan->skip || !gemm(plan->precision, rows, plan->inputs, all_gates(plan), row_major(g.da, g.stride), w,
                                (gemm_output){.data = g.dx, .stride = g.dx_stride})) &&
           !parallel_ranges(rows, 1, 20 + 0.4 * (double)plan->inputs, scatter_dx, p, 0);
}

static bool compute_dweights(const pass *p, float *dweights) {
    const rnn_plan *plan = &p->plan;
    int64_t rows = row_count(&p->schedule), gates = all_gates(plan);
    gradients g = gradients_of(p, p->direction);
    direction_tape t = tape_of(plan, rows, p->tape, p->direction);
    weight_offsets at = weights_of(plan, p->direction);
    /* With `skip`, W is unused, and a product of depth 0 sets its gradient to zeros. */
    if (gemm(plan->precision, gates, plan->inputs, plan->skip ? 0 : rows, transposed(row_major(g.da, g.stride)),
             row_major(t.inputs, t.input_stride),
             (gemm_output){.data = dweights + at.input_matrix, .stride = plan->inputs}) ||
        gemm(plan->precision, gates, plan->hidden, rows, transposed(row_major(g.db, g.stride)),
             row_major(t.states, t.state_stride),
             (gemm_output){.data = dweights + at.state_matrix, .stride = plan->hidden}))
        return false;
    /* The two biases lie side by side, as da and db do in 'gru'. */
    if (reduce_columns(REDUCE_SUM, rows, g.db - g.da + gates, g.da, g.stride, dweights + at.input_bias))
        return false;
    if (g.db == g.da)
        memcpy(dweights + at.state_bias, dweights + at.input_bias, gates * sizeof *dweights);
    return true;
}

status rnn_backward(const rnn_plan *plan, const rnn_schedule *schedule, const float *weights, float *tape,
                    const float *dy, float *dh, float *dc, bool states_wanted, float *dx, float *dweights,
                    float *spare) {
    pass p = {*plan, *schedule, weights, dy, tape, dh, dc, dx, spare, 0};
    int threads = threads_for(0.5 * (double)(plan->directions * packed_floats(plan)));
    bool done = !parallel_for(threads, plan->directions * ceil_div(plan->hidden, PANEL_COLS), pack_panel, &p, 0) &&
                !run_steps(plan, schedule, schedule->steps - 1, states_wanted ? -1 : 0, reverse_block, &p);
    for (; done && p.direction < plan->directions; p.direction++)
        done = (!dx || compute_dx(&p)) && (!dweights || compute_dweights(&p, dweights));
    return done ? STATUS_OK : STATUS_NO_MEMORY;
}
