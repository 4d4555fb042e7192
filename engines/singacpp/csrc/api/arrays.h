/* The primitives behind singa.ops, on arrays with any strides. */
#pragma once
#include "api/runtime.h"

/* A walk visits the elements of an array with at least one nested loop. loops[0] is the innermost. */
typedef struct {
    int64_t size, stride;
} loop;

typedef struct {
    int depth;
    loop loops[32];
} walk;

typedef enum {
    /* Each of these takes one or two instructions. */
    MAP_POSITIVE,
    MAP_NEGATIVE,
    MAP_ABS,
    MAP_SIGN,
    MAP_SIGNBIT,
    MAP_FLOOR,
    MAP_CEIL,
    MAP_ROUND,
    MAP_TRUNC,
    MAP_SQRT,
    MAP_ADD,
    MAP_SUBTRACT,
    MAP_MULTIPLY,
    MAP_DIVIDE,
    MAP_MAXIMUM,
    MAP_MINIMUM,
    MAP_COPYSIGN,
    MAP_LESS,
    MAP_LESS_EQUAL,
    MAP_EQUAL,
    MAP_NOT_EQUAL,
    MAP_WHERE,
    /* These are vectorised with polynomials. */
    MAP_EXP,
    MAP_EXPM1,
    MAP_LOG,
    MAP_LOG1P,
    MAP_ERF,
    MAP_SIGMOID,
    MAP_SIN,
    MAP_COS,
    MAP_TANH,
    MAP_POW,
    /* These call the C library, one element at a time. */
    MAP_TAN,
    MAP_ASIN,
    MAP_ACOS,
    MAP_ATAN,
    MAP_SINH,
    MAP_COSH,
    MAP_ASINH,
    MAP_ACOSH,
    MAP_ATANH,
    MAP_FLOOR_DIVIDE,
    MAP_REMAINDER,
    MAP_ATAN2,
    MAP_HYPOT,
    MAP_NEXTAFTER,
} map_function;

enum { MAP_GRAIN = 64, MAP_REGISTERS = 12 + 32 + 64 };

/* One step of a map's program. Registers are numbered as in singa.engine.specs.Map. */
typedef struct {
    map_function function;
    uint8_t operands[3]; /* registers; unused ones repeat a used one */
    uint8_t buffer;      /* receives a block of the result, and holds none of the operands */
    int8_t output;       /* which output the result is, or -1 */
} map_instruction;

/* Each output is `size` contiguous floats. Each input's walk visits its elements in the order of the outputs. */
typedef struct {
    int64_t size;
    int block; /* elements that go through the program together: a multiple of MAP_GRAIN */
    int input_count, number_count, instruction_count, buffer_count;
    map_instruction instructions[64];
    walk inputs[];
} map_plan;

/* Runs a program of element-wise functions. `arrays` has the inputs, and then the outputs. `numbers` has the scalar
   operands. Unlike the layers, this keeps denormals. */
status map_arrays(const map_plan *plan, float *const *arrays, const float *numbers);

typedef enum { REDUCTION_SUM, REDUCTION_MAX, REDUCTION_MIN } reduction_op;

/* y[i] reduces the elements that the walk `reduced` visits when it starts at the i-th element of the walk `kept`. */
typedef struct {
    reduction_op op;
    walk kept, reduced;
} reduction_plan;

status reduce_axes(const reduction_plan *plan, const float *x, float *y);

/* A batch of matrices. row_stride or col_stride must be 1. */
typedef struct {
    int64_t row_stride, col_stride;
    walk batch;
} matrix_stack;

typedef struct {
    int64_t rows, cols, depth;
    matrix_stack a, b;
    precision precision;
} batched_matmul_plan;

/* c[i] = a[i] times b[i]. c is row-major: [batch][rows][cols]. */
status batched_matmul(const batched_matmul_plan *plan, const float *a, const float *b, float *c);
