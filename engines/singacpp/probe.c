/* The module singacpp._probe. Any processor can load it, to learn which of the other modules it can run. */
#include <stdbool.h>
#include <string.h>

/* Whether this processor and its operating system can run the module built for the named instruction set. */
static bool cpu_supports(const char *isa) {
#if defined(__x86_64__)
    if (strcmp(isa, "avx512") == 0)
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && cpu_supports("avx2");
    if (strcmp(isa, "avx2") == 0)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#elif defined(__aarch64__)
    if (strcmp(isa, "neon") == 0)
        return true;
#endif
    return strcmp(isa, "baseline") == 0;
}
