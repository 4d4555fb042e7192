/* The thread pool. */
#pragma once
#include "runtime/common.h"

/* One piece of a kernel's work. `scratch` is private to the thread and aligned to a cache line. It is not cleared. */
typedef void task_function(const void *context, int64_t task, void *scratch);

/* How many threads are worth waking for work that would take one thread about this many cycles: 1 to thread_count(). */
int threads_for(double cycles);

/* Runs function(context, task, scratch) for each task in [0, tasks) on at most `threads` threads, and waits for them.

   Tasks run with denormals flushed to zero, and the caller's floating-point mode is restored afterwards. So all of a
   kernel's arithmetic belongs in tasks, even if there is only one.

   Thread i starts on the i-th range of the tasks, which keeps data in its cache from one kernel to the next, and then
   steals tasks from the others. So any thread may run any task. For results to repeat bit for bit, a sum across tasks
   needs a partial sum for each task, never for each thread.

   If the pool is busy, because of another Python thread or because the caller is itself a task, the caller runs every
   task. Returns STATUS_NO_MEMORY, with no task run, if the caller's scratch cannot be allocated. */
status parallel_for(int threads, int64_t tasks, task_function *function, const void *context, size_t scratch_bytes);

/* Like parallel_for, but each thread first calls prepare(context, 0, scratch) to fill its scratch with data that all
   tasks need. Building a small table on every core can be much cheaper than moving one between their caches. */
status parallel_for_prepared(int threads, int64_t tasks, task_function *prepare, task_function *function,
                             const void *context, size_t scratch_bytes);

/* Returns the number of tasks for `count` items, such that no task has more than `largest`. As far as tasks of
   `smallest` items allow, each thread gets the same number, and several, so that work can be stolen. */
INLINE int64_t balanced_parts(int threads, int64_t count, int64_t smallest, int64_t largest) {
    int64_t needed = max64(1, ceil_div(count, largest)), possible = max64(needed, count / smallest);
    if (threads == 1 || possible < threads)
        return threads == 1 ? needed : possible;
    return min64(count, round_up(max64(needed, min64(4, possible / threads) * threads), threads));
}

typedef struct {
    int64_t rows, cols;
} task_grid;

/* balanced_parts for two axes. The second is cut, into at most `cols` parts, only if the rows give too few tasks. */
INLINE task_grid balanced_grid(int threads, int64_t rows, int64_t smallest, int64_t largest, int64_t cols) {
    int64_t row_parts = balanced_parts(threads, rows, smallest, largest);
    if (row_parts % threads == 0)
        return (task_grid){row_parts, 1};
    int64_t col_parts = min64(cols, ceil_div(threads, row_parts));
    /* If that is still too few, small tasks are better than idle threads. */
    return (task_grid){
        clamp64(ceil_div(threads, col_parts), row_parts, max64(row_parts, rows / max64(1, smallest / 8))), col_parts};
}
