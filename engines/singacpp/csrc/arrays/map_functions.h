/* The functions of a map, each on a block of elements. */
#pragma once
#include "api/arrays.h"
#include "runtime/simd.h"

/* Functions work on groups of this many floats. */
enum { MAP_GROUP = 4 * LANES };

/* A block of elements. With a step of 0, it is one group that repeats; otherwise the step is MAP_GROUP. */
typedef struct {
    const float *data;
    int64_t step;
} map_operand;

/* Sets `count` elements of y. It may read and write up to a whole group, but no element affects another. */
void map_apply(map_function function, int64_t count, const map_operand *a, const map_operand *b, const map_operand *c,
               float *y);

/* About how many cycles map_apply takes for each element. */
INLINE double map_cycles(map_function function) { return function < MAP_EXP ? 0.1 : function <= MAP_POW ? 1.5 : 30; }
