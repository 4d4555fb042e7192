/* Temporary buffers that each thread keeps between calls, so that a repeated step neither allocates nor page-faults. */
#pragma once
#include "runtime/common.h"

/* Returns uninitialised memory aligned to a cache line, or NULL. Tasks on other threads may use it. A thread can hold
   up to 8 buffers at once. */
void *workspace_acquire(size_t bytes);

/* Must be called on the thread that acquired the memory. NULL is ignored. */
void workspace_release(void *memory);
