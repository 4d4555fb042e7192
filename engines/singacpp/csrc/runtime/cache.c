#include "runtime/cache.h"

#include <unistd.h>

static int64_t l2_bytes = 512 << 10;

__attribute__((constructor)) static void query_l2_size(void) {
#if defined(_SC_LEVEL2_CACHE_SIZE)
    long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (reported > 0)
        l2_bytes = clamp64(reported, 256 << 10, 2 << 20);
#endif
}

int64_t l2_cache_bytes(void) { return l2_bytes; }
