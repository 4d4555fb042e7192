#include "runtime/workspace.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes)
#endif

enum { MAX_BUFFERS = 8, HUGE_PAGE = 2 << 20 };

typedef struct {
    void *memory;
    size_t capacity;
    bool held;
} buffer;

static _Thread_local buffer buffers[MAX_BUFFERS];
static pthread_key_t thread_exit;
static pthread_once_t thread_exit_once = PTHREAD_ONCE_INIT;

static void free_buffers(void *thread_buffers) {
    for (buffer *b = thread_buffers; b < (buffer *)thread_buffers + MAX_BUFFERS; b++) {
        free(b->memory);
        *b = (buffer){0};
    }
}

static void create_key(void) { pthread_key_create(&thread_exit, free_buffers); }

static bool grow(buffer *b, size_t bytes) {
    pthread_once(&thread_exit_once, create_key);
    pthread_setspecific(thread_exit, buffers);
    free(b->memory);
    *b = (buffer){0};
    if (bytes > SIZE_MAX / 4)
        return false;
    /* Huge pages are physically contiguous, so a block sized to fit in L2 does not evict itself. */
    size_t alignment = bytes >= HUGE_PAGE / 8 ? HUGE_PAGE : CACHE_LINE;
    size_t capacity = round_up(max64(bytes, 1), alignment);
    void *memory;
    if (posix_memalign(&memory, alignment, capacity) != 0)
        return false;
#if defined(MADV_HUGEPAGE)
    if (alignment == HUGE_PAGE)
        madvise(memory, capacity, MADV_HUGEPAGE);
#endif
    *b = (buffer){.memory = memory, .capacity = capacity};
    return true;
}

void *workspace_acquire(size_t bytes) {
    buffer *b = buffers;
    while (b < buffers + MAX_BUFFERS && b->held)
        b++;
    if (b == buffers + MAX_BUFFERS || ((!b->memory || b->capacity < bytes) && !grow(b, bytes)))
        return NULL;
    b->held = true;
    ASAN_POISON_MEMORY_REGION(b->memory, b->capacity);
    ASAN_UNPOISON_MEMORY_REGION(b->memory, bytes);
    return b->memory;
}

void workspace_release(void *memory) {
    for (buffer *b = buffers; memory && b < buffers + MAX_BUFFERS; b++)
        if (b->memory == memory)
            b->held = false;
}
