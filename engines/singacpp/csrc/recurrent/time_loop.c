/* There are two ways to use threads. They can split the sequences, and each run the whole loop without waiting for the
   others. Or they can split each step by hidden units: that needs a barrier after every step, but each thread reads
   only its own part of R. */
#include "recurrent/time_loop.h"

enum {
    BARRIER_CYCLES = 30000,  /* for the threads to synchronise, and to fetch each other's states */
    CACHED_WEIGHTS = 4 << 20 /* floats of R that the last-level cache can be expected to hold */
};

typedef struct {
    const rnn_plan *plan;
    const rnn_schedule *schedule;
    block_function *function;
    const void *context;
    int64_t first, last; /* steps */
    int64_t slot_parts, unit_parts;
} loop;

/* How many rows the first `slots` slots have in the loop's steps. */
static int64_t rows_before(const loop *l, int64_t slots) {
    int64_t rows = 0;
    for (int64_t step = min64(l->first, l->last); step <= max64(l->first, l->last); step++)
        rows += min64(slots, running(l->schedule, step));
    return rows;
}

/* The first slot of a part. Parts have about equal numbers of rows, so a part with long sequences has few slots. */
static int64_t first_slot(const loop *l, int64_t part) {
    range slots = {0, running(l->schedule, 0)};
    int64_t rows = rows_before(l, slots.end) * part / l->slot_parts;
    while (slots.begin < slots.end) {
        int64_t middle = (slots.begin + slots.end) / 2;
        slots = rows_before(l, middle) < rows ? (range){middle + 1, slots.end} : (range){slots.begin, middle};
    }
    return slots.begin;
}

static void run_part(const void *context, int64_t task, UNUSED void *scratch) {
    const loop *l = context;
    int64_t slot_part = next_digit(&task, l->slot_parts);
    range slots = {first_slot(l, slot_part), first_slot(l, slot_part + 1)};
    range units = split_range(l->plan->hidden, PANEL_COLS, l->unit_parts, next_digit(&task, l->unit_parts));
    for (block b = {.direction = task, .step = l->first};; b.step += l->last > l->first ? 1 : -1) {
        int64_t end = min64(slots.end, running(l->schedule, b.step));
        for (int64_t unit = units.begin; unit < units.end; unit += UNIT_BLOCK)
            for (int64_t slot = slots.begin; slot < end; slot += SLOT_BLOCK) {
                b.slots = (range){slot, min64(slot + SLOT_BLOCK, end)};
                b.units = (range){unit, min64(unit + UNIT_BLOCK, units.end)};
                l->function(l->context, b);
            }
        if (b.step == l->last)
            return;
    }
}

static status run_parts(const loop *l, int threads) {
    return parallel_for(threads, l->plan->directions * l->slot_parts * l->unit_parts, run_part, l, 0);
}

/* About how long one thread takes over one step of one direction. With few slots, that is the time to read R. */
static double step_cycles(const rnn_plan *plan, int64_t slots) {
    int64_t weights = plan->gates * round_up(plan->hidden, LANES) * (plan->hidden + 32); /* 32 for the activations */
    return (double)weights * (double)max64(slots, weights > CACHED_WEIGHTS ? 16 : 4) / 16;
}

status run_steps(const rnn_plan *plan, const rnn_schedule *schedule, int64_t first, int64_t last,
                 block_function *function, const void *context) {
    int64_t slots = ceil_div(row_count(schedule), schedule->steps); /* on average */
    int threads = threads_for(step_cycles(plan, slots) * (double)(plan->directions * schedule->steps));
    int64_t threads_per_direction = max64(1, threads / plan->directions);
    loop l = {plan, schedule, function, context, first, last, min64(threads_per_direction, slots), 1};
    if (step_cycles(plan, ceil_div(slots, threads_per_direction)) <=
        step_cycles(plan, slots) / (double)threads_per_direction + BARRIER_CYCLES)
        return run_parts(&l, threads);

    l.unit_parts = min64(threads_per_direction, ceil_div(plan->hidden, PANEL_COLS));
    for (int64_t step = first;; step += last > first ? 1 : -1) {
        l.first = l.last = step;
        l.slot_parts = clamp64(running(schedule, step) / 4, 1, threads_per_direction / l.unit_parts);
        status result = run_parts(&l, threads);
        if (result || step == last)
            return result;
    }
}
