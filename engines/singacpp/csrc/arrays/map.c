/* The interpreter for programs of element-wise functions. The outputs are cut into blocks, and each block goes through
   the whole program while its intermediate results stay in L1. An input is read in place if its block is contiguous,
   and is otherwise gathered into a buffer first. */
#include "arrays/cursor.h"
#include "arrays/map_functions.h"
#include "runtime/float_mode.h"
#include "runtime/ranges.h"

/* The extra cache line absorbs what a gather writes past its end, and keeps the buffers in different cache sets. */
INLINE int64_t buffer_floats(const map_plan *p) { return p->block + LINE_FLOATS; }

typedef struct {
    const map_plan *plan;
    float *const *arrays;
    const float *numbers;
} map_call;

/* Copies `runs` runs of `length` elements, which start `gap` apart. This may write up to a vector too much. */
INLINE void gather_runs(const float *x, int64_t runs, int64_t gap, int64_t length, int64_t stride, float *to) {
    int64_t whole = length / LANES * LANES;
    for (; runs > 0; runs--, x += gap, to += length)
        if (stride == 1) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < whole; i += LANES)
                vec_store(to + i, vec_load(x + i));
            if (whole < length)
                vec_store(to + whole, vec_load_first(x + whole, length - whole));
        } else if (stride == 0) {
            vec value = vec_splat(*x);
#pragma GCC unroll 4
            for (int64_t i = 0; i < length; i += LANES)
                vec_store(to + i, value);
        } else {
            for (int64_t i = 0; i < length; i++)
                to[i] = x[i * stride];
        }
}

static map_operand repeated(float value, float *buffer) {
    gather_runs(&value, 1, 0, MAP_GROUP, 0, buffer);
    return (map_operand){buffer, 0};
}

/* Returns `count` elements of an input from number `first` on, either in place or gathered into `buffer`. */
static map_operand fetch(const float *x, const walk *w, int64_t first, int64_t count, float *buffer) {
    cursor c;
    cursor_start(&c, w, first);
    loop inner = w->loops[0];
    if (inner.stride == 1 && cursor_run(&c) >= round_up(count, MAP_GROUP))
        return (map_operand){x + c.offset, MAP_GROUP};
    if (inner.stride == 0 && cursor_run(&c) >= count)
        return repeated(x[c.offset], buffer);
    for (int64_t done = 0; done < count;) {
        int64_t left = count - done, length = min64(cursor_run(&c), left);
        if (length == inner.size && w->depth > 1) {
            int64_t runs = min64(left / length, w->loops[1].size - c.index[1]);
            gather_runs(x + c.offset, runs, w->loops[1].stride, length, inner.stride, buffer + done);
            cursor_advance(&c, 1, runs);
            done += runs * length;
        } else {
            gather_runs(x + c.offset, 1, 0, length, inner.stride, buffer + done);
            cursor_advance(&c, 0, length);
            done += length;
        }
    }
    return (map_operand){buffer, MAP_GROUP};
}

/* Whether every block sees the same elements, as with one value, or a short row that is broadcast. */
static bool same_in_all_blocks(const walk *w, int64_t block) {
    loop outer = w->loops[w->depth - 1];
    return outer.stride == 0 && block % (walk_length(w) / outer.size) == 0;
}

/* Kept out of line, so that no arithmetic can move across the changes of mode around it. */
__attribute__((noinline)) static void run_blocks(const map_call *call, range elements, float *scratch) {
    const map_plan *p = call->plan;
    float *const *outputs = call->arrays + p->input_count;
    float *results = scratch + p->input_count * buffer_floats(p),
          *numbers = results + p->buffer_count * buffer_floats(p);
    map_operand registers[MAP_REGISTERS];
    for (int i = 0; i < p->number_count; i++)
        registers[p->input_count + i] = repeated(call->numbers[i], numbers + i * MAP_GROUP);

    uint32_t constant_inputs = 0; /* a bit for each input that need not be fetched again */
    for (int64_t first = elements.begin; first < elements.end; first += p->block) {
        int64_t count = min64(p->block, elements.end - first);
        for (int i = 0; i < p->input_count; i++) {
            if (!(constant_inputs >> i & 1))
                registers[i] = fetch(call->arrays[i], &p->inputs[i], first, count, scratch + i * buffer_floats(p));
            if (first == elements.begin)
                constant_inputs |= (uint32_t)same_in_all_blocks(&p->inputs[i], p->block) << i;
        }
        map_operand *result = registers + p->input_count + p->number_count;
        for (const map_instruction *i = p->instructions; i < p->instructions + p->instruction_count; i++) {
            bool in_place = i->output >= 0 && count % MAP_GROUP == 0;
            float *y = in_place ? outputs[i->output] + first : results + i->buffer * buffer_floats(p);
            map_apply(i->function, count, &registers[i->operands[0]], &registers[i->operands[1]],
                      &registers[i->operands[2]], y);
            if (i->output >= 0 && !in_place)
                memcpy(outputs[i->output] + first, y, count * sizeof(float));
            *result++ = (map_operand){y, MAP_GROUP};
        }
    }
}

static void run_range(const void *context, range elements, void *scratch) {
    set_float_mode(IEEE_FLOAT_MODE);
    run_blocks(context, elements, scratch);
    set_float_mode(KERNEL_FLOAT_MODE);
}

status map_arrays(const map_plan *p, float *const *arrays, const float *numbers) {
    double cycles = 0.15 * (p->input_count + 1);
    for (int i = 0; i < p->instruction_count; i++)
        cycles += map_cycles(p->instructions[i].function);
    size_t scratch = (p->input_count + p->buffer_count) * buffer_floats(p) + p->number_count * MAP_GROUP;
    return parallel_ranges(p->size, p->block, cycles, run_range, &(map_call){p, arrays, numbers},
                           scratch * sizeof(float));
}
