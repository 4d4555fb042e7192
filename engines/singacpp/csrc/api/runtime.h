/* Python sees everything that the headers of this folder declare. cffi parses them, so they hold only types and
   prototypes. Arguments have been checked by the caller; sizes and strides count elements, not bytes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What every kernel returns. */
typedef enum { STATUS_OK, STATUS_NO_MEMORY } status;

/* Identifies a sequence of random 32-bit words. The fields are those of singa.engine.Draw. */
typedef struct {
    uint64_t seed;
    uint32_t stream, call;
    uint64_t offset;
} random_draw;

/* An element is multiplied by `scale` if its random word is at least `threshold`, and otherwise by 0. */
typedef struct {
    random_draw draw;
    uint32_t threshold;
    float scale;
} dropout_mask;

enum { MAX_THREADS = 1024 };

/* How the operands of a product are rounded. Its sums are float32 either way. */
typedef enum { PRECISION_FLOAT32, PRECISION_BFLOAT16 } precision;

/* Whether this module can multiply in bfloat16 on this processor. The emulation is slower than float32. */
typedef enum { BFLOAT16_ABSENT, BFLOAT16_EMULATED, BFLOAT16_NATIVE } bfloat16_level;
bfloat16_level bfloat16_support(void);

/* How many floats a vector of this module holds. */
int vector_lanes(void);

/* The most threads that one kernel uses, its caller included: 1 to MAX_THREADS. */
void set_thread_count(int count);
int thread_count(void);
