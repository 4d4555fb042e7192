/* The loop over steps, and how threads share it. */
#pragma once
#include "gemm/gemm.h"
#include "recurrent/layout.h"

/* A step is computed in blocks, so that their products are still in the cache when the gates need them. */
enum { SLOT_BLOCK = 8 * TILE_ROWS, UNIT_BLOCK = 256 };

/* Some hidden units of some slots, at one step. The units start at a multiple of PANEL_COLS. */
typedef struct {
    int64_t direction, step;
    range slots, units;
} block;

typedef void block_function(const void *context, block b);

/* Calls `function` on blocks that cover the running slots and all units, at each step from `first` to `last`, upward or
   downward. A block starts only after the previous step has finished for every unit of its slots. */
status run_steps(const rnn_plan *plan, const rnn_schedule *schedule, int64_t first, int64_t last,
                 block_function *function, const void *context);
