// The dialect in CUDA C++, for NVRTC with no headers. README.md lists its words and rules.

#define KERNEL   extern "C" __global__ __launch_bounds__(GROUP, 2)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define RESTRICT __restrict__
#define SHARED   __shared__ __align__(16)
#define SHARED_POINTER
#define ALIGNED(bytes) __align__(bytes)
#define GROUP_ID       ((int)blockIdx.x)
#define UNROLL         _Pragma("unroll")
#define ROLLED         _Pragma("unroll 1")
#define ITEM_ID        ((int)(threadIdx.x % GROUP)) // the remainder tells the compiler its range
#define BARRIER()      __syncthreads()
#define ANY_ORDER

typedef unsigned int uint;
#define mul_hi __umulhi

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif

#ifdef VECTOR
typedef float4 floatv;

FUNCTION floatv vector_of(float value) { return make_float4(value, value, value, value); }

FUNCTION floatv vector_multiply_add(float a, floatv b, floatv c) {
    return make_float4(a * b.x + c.x, a * b.y + c.y, a * b.z + c.z, a * b.w + c.w);
}
#endif
