/* Parallel loops over items of equal cost. */
#pragma once
#include "runtime/parallel.h"

enum { LINE_FLOATS = CACHE_LINE / sizeof(float) }; /* cut at this grain, no two threads write to one cache line */

typedef void range_function(const void *context, range items, void *scratch);

/* Covers [0, count) with calls of `function`, cut at multiples of `grain`. One item takes about `cycles`.
   The rules of parallel_for hold. */
status parallel_ranges(int64_t count, int64_t grain, double cycles, range_function *function, const void *context,
                       size_t scratch_bytes);

/* Returns a number of tasks that lets the threads even out their loads, and is at most `most`. */
INLINE int64_t tasks_for(int threads, int64_t most) { return clamp64(most, 1, threads == 1 ? 1 : 8 * threads); }

/* Runs a kernel's serial arithmetic in the floating-point mode of tasks. */
INLINE status run_serially(task_function *function, const void *context) {
    return parallel_for(1, 1, function, context, 0);
}
