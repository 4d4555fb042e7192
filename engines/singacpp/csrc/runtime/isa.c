#include "api/runtime.h"

#include "runtime/simd.h"

#if defined(ISA_NEON) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(ISA_NEON)
#include <sys/auxv.h>
#endif

bfloat16_level bfloat16_support(void) {
#if defined(ISA_AVX512)
    return __builtin_cpu_supports("avx512bf16") ? BFLOAT16_NATIVE : BFLOAT16_ABSENT;
#elif defined(ISA_NEON) && defined(__APPLE__)
    int present = 0;
    sysctlbyname("hw.optional.arm.FEAT_BF16", &present, &(size_t){sizeof present}, NULL, 0);
    return present ? BFLOAT16_NATIVE : BFLOAT16_ABSENT;
#elif defined(ISA_NEON)
    enum { HAS_BF16 = 1 << 14 }; /* HWCAP2_BF16, which older headers lack */
    return getauxval(AT_HWCAP2) & HAS_BF16 ? BFLOAT16_NATIVE : BFLOAT16_ABSENT;
#else
    return BFLOAT16_EMULATED;
#endif
}

int vector_lanes(void) { return LANES; }
