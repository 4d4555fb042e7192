/* The processor's caches. */
#pragma once
#include "runtime/common.h"

/* One core's share of the second level: 256 KB to 2 MB, and 512 KB where the system does not say. Only choices that
   leave the bits of a result alone may depend on it, since the cores of one processor can differ. */
int64_t l2_cache_bytes(void);
