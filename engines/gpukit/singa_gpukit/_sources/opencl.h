// The dialect in OpenCL C 1.2. README.md lists its words and rules.

#define KERNEL         __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define FUNCTION       static inline __attribute__((always_inline))
#define GLOBAL         __global
#define RESTRICT       restrict
#define SHARED         __local __attribute__((aligned(64)))
#define SHARED_POINTER __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define GROUP_ID       ((int)get_group_id(0))
#define UNROLL         _Pragma("unroll")

#if GROUP == 1
#define ITEM_ID 0
#define BARRIER()
#else
#define ITEM_ID   ((int)(get_local_id(0) % GROUP)) // the remainder tells the compiler its range
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#endif

#if GROUP == 1 && defined(__clang_major__) && __clang_major__ >= 11
#define ANY_ORDER _Pragma("clang fp reassociate(on)")
#define ROLLED    _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define ANY_ORDER
#define ROLLED _Pragma("unroll 1")
#endif

// PoCL's portable builds do not inline even these functions, so no loop that calls one is vectorised.
#if GROUP == 1 && defined(POCL_DEVICE_ADDRESS_BITS)
#undef min
#undef max
#undef mul_hi
#undef fabs
#undef fmax
#undef sqrt
#undef copysign
#define min(a, b)    ((a) < (b) ? (a) : (b))
#define max(a, b)    ((a) > (b) ? (a) : (b))
#define mul_hi(a, b) ((uint)((ulong)(a) * (b) >> 32))
#define fabs         __builtin_fabsf
#define fmax         __builtin_fmaxf
#define sqrt         __builtin_sqrtf
#define copysign     __builtin_copysignf
#endif

#ifdef VECTOR
#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b)          JOIN_EXPANDED(a, b)
typedef JOIN(float, VECTOR) floatv;
#define vector_of(value)             ((floatv)(value))
#define vector_multiply_add(a, b, c) ((a) * (b) + (c))
#endif
