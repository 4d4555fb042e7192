/* The processor's caches. */
#pragma once
#include "runtime/common.h"

/* The size of one core's L2 cache, clamped to 256 KB to 2 MB, or 512 KB if the system does not report it. The cores of
   one processor can differ, so no choice that changes the bits of a result may depend on this. */
int64_t l2_cache_bytes(void);
