#include "runtime/parallel.h"

#include "runtime/float_mode.h"
#include "runtime/workspace.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum {
    CYCLES_PER_THREAD = 15000, /* less work does not repay moving its data to another core */
    WORKER_SPIN_NS = 400000,   /* long enough to cover the Python between two kernels */
    CALLER_SPIN_NS = 200000,   /* a worker this late has probably been descheduled: free a core for it */
};

/* The caller moves a worker from IDLE to INVITED. Either the worker accepts and becomes WORKING, or the caller runs out
   of tasks first and resets it to IDLE. So the caller never waits for a worker that has not started. */
typedef enum { IDLE, INVITED, WORKING } worker_state;

/* Lets one thread sleep until another wakes it. */
typedef struct {
    atomic_bool sleeping;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
} waiter;

/* One thread of the pool, and the tasks that it starts on. pool[0] stands for the calling thread. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next_task;
    int64_t end_task;
    _Alignas(CACHE_LINE) _Atomic worker_state state;
    waiter waiter;
} pool_thread;

typedef struct {
    task_function *prepare, *function;
    const void *context;
    size_t scratch_bytes;
    int threads;
} job;

static atomic_int thread_limit = 1;
static atomic_bool pool_busy;
static pool_thread pool[MAX_THREADS];
static int pool_size; /* like current_job, written only by the thread that has set pool_busy */
static job current_job;

void set_thread_count(int count) { thread_limit = (int)clamp64(count, 1, MAX_THREADS); }

int thread_count(void) { return thread_limit; }

int threads_for(double cycles) {
    int limit = thread_limit;
    return cycles >= (double)limit * CYCLES_PER_THREAD ? limit : (int)max64(1, (int64_t)(cycles / CYCLES_PER_THREAD));
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

INLINE void spin_hint(void) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Returns once t is in the wanted state. Spins for spin_ns, and then sleeps on w. */
static void await_state(pool_thread *t, worker_state wanted, int64_t spin_ns, waiter *w) {
    int64_t deadline = now_ns() + spin_ns;
    do {
        for (int i = 0; i < 32; i++) {
            if (t->state == wanted)
                return;
            spin_hint();
        }
        sched_yield(); /* on a busy machine, the awaited thread may need this very core */
    } while (now_ns() < deadline);
    pthread_mutex_lock(&w->mutex);
    w->sleeping = true;
    while (t->state != wanted)
        pthread_cond_wait(&w->condition, &w->mutex);
    w->sleeping = false;
    pthread_mutex_unlock(&w->mutex);
}

static void publish_state(pool_thread *t, worker_state state, waiter *w) {
    t->state = state;
    if (w->sleeping) {
        pthread_mutex_lock(&w->mutex); /* the sleeper is now either waiting or has yet to read the state */
        pthread_mutex_unlock(&w->mutex);
        pthread_cond_signal(&w->condition);
    }
}

static bool change_state(pool_thread *t, worker_state from, worker_state to) {
    return atomic_compare_exchange_strong(&t->state, &from, to);
}

/* Runs this thread's own tasks, and then steals those that the other threads have left. */
static void run_tasks(int own_index, void *scratch) {
    job j = current_job;
    for (int i = 0; i < j.threads; i++) {
        pool_thread *t = &pool[(own_index + i) % j.threads];
        for (int64_t task; t->next_task < t->end_task && (task = t->next_task++) < t->end_task;) {
            if (j.prepare)
                j.prepare(j.context, 0, scratch);
            j.prepare = NULL;
            j.function(j.context, task, scratch);
        }
    }
}

static void *worker_main(void *argument) {
    pool_thread *t = argument;
    set_float_mode(KERNEL_FLOAT_MODE);
    for (;;) {
        await_state(t, INVITED, WORKER_SPIN_NS, &t->waiter);
        if (!change_state(t, INVITED, WORKING))
            continue;
        void *scratch = workspace_acquire(current_job.scratch_bytes);
        if (scratch) /* otherwise the other threads steal this one's tasks */
            run_tasks((int)(t - pool), scratch);
        workspace_release(scratch);
        publish_state(t, IDLE, &pool[0].waiter);
    }
    return NULL;
}

/* Signals are blocked in workers, so that Ctrl-C reaches the interpreter. */
static bool start_worker(pool_thread *t) {
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = pthread_create(&thread, NULL, worker_main, t) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

/* Starts any missing workers. Returns `wanted`, or fewer if the system refuses more threads. */
static int grow_pool(int wanted) {
    for (; pool_size < wanted; pool_size++) {
        pool_thread *t = &pool[pool_size];
        t->state = IDLE;
        t->waiter.sleeping = false;
        pthread_mutex_init(&t->waiter.mutex, NULL);
        pthread_cond_init(&t->waiter.condition, NULL);
        if (pool_size > 0 && !start_worker(t))
            return pool_size;
    }
    return wanted;
}

/* A forked child has none of its parent's workers, and starts its own on first use. */
static void forget_workers(void) {
    pool_size = 0;
    pool_busy = false;
}

__attribute__((constructor)) static void register_fork_handler(void) { pthread_atfork(NULL, NULL, forget_workers); }

static void run_on_pool(job j, int64_t tasks, void *scratch) {
    j.threads = grow_pool(j.threads);
    current_job = j;
    for (int i = 0; i < j.threads; i++) {
        range share = split_range(tasks, 1, j.threads, i);
        atomic_store_explicit(&pool[i].next_task, share.begin, memory_order_relaxed);
        pool[i].end_task = share.end;
    }
    for (int i = 1; i < j.threads; i++)
        publish_state(&pool[i], INVITED, &pool[i].waiter);
    run_tasks(0, scratch);
    for (int i = 1; i < j.threads; i++)
        if (!change_state(&pool[i], INVITED, IDLE))
            await_state(&pool[i], IDLE, CALLER_SPIN_NS, &pool[0].waiter);
}

status parallel_for(int threads, int64_t tasks, task_function *function, const void *context, size_t scratch_bytes) {
    return parallel_for_prepared(threads, tasks, NULL, function, context, scratch_bytes);
}

status parallel_for_prepared(int threads, int64_t tasks, task_function *prepare, task_function *function,
                             const void *context, size_t scratch_bytes) {
    void *scratch = workspace_acquire(scratch_bytes);
    if (!scratch)
        return STATUS_NO_MEMORY;
    uint64_t callers_mode = float_mode();
    set_float_mode(KERNEL_FLOAT_MODE);
    if (threads > 1 && tasks > 1 && !atomic_exchange(&pool_busy, true)) {
        run_on_pool((job){prepare, function, context, scratch_bytes, (int)min64(threads, tasks)}, tasks, scratch);
        pool_busy = false;
    } else {
        if (prepare)
            prepare(context, 0, scratch);
        for (int64_t task = 0; task < tasks; task++)
            function(context, task, scratch);
    }
    set_float_mode(callers_mode);
    workspace_release(scratch);
    return STATUS_OK;
}
