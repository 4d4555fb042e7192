// The update of one parameter, dense or SPARSE.

#include "update.h"

// The index in w of the gradient's element i.
FUNCTION int cell_of(int i, GLOBAL const int *rows, int width) {
    return SPARSE ? rows[i / width] * width + i % width : i;
}

// For LAMB, `squares` is null or has the squared norms of w and g. `aged` has a record for each row if SPARSE.
KERNEL void update(GLOBAL Pack *RESTRICT w, GLOBAL const Pack *RESTRICT g, GLOBAL Pack *RESTRICT s0,
                   GLOBAL Pack *RESTRICT s1, GLOBAL Pack *RESTRICT s2, GLOBAL const int *RESTRICT rows, int count,
                   int width, GLOBAL const float *RESTRICT scale, int options, GLOBAL const float *RESTRICT squares,
                   GLOBAL const Aged *RESTRICT aged, float clip, float l2, float keep_1, float fresh_1, float fresh_2,
                   float epsilon, float rate, float momentum, float decay, float keep_2, float shrink_l1,
                   float shrink_l2) {
    const float factor = scale ? *scale : 1.0f;
    if (squares && squares[0] != 0.0f && squares[1] != 0.0f)
        rate *= sqrt(squares[0]) / sqrt(squares[1]);
    const Parameter parameter = {w, s0, s1, s2, count, options};
    Step step = {clip, l2, keep_1, fresh_1, fresh_2, epsilon, rate, momentum, {decay, keep_2, shrink_l1, shrink_l2}};
#if SPARSE
    FOR_EACH (i, count) {
        step.by = aged[i / width];
        if (RULE == ADAM) // its moments do not age
            step.by.keep_2 = keep_2;
        update_element(parameter, cell_of(i, rows, width), RULE == DECAY ? 0.0f : ELEMENT(g, i), factor, step);
    }
#else
    update_span(parameter, g, GROUP_ID, factor, step);
#endif
}

// Advances LAMB's moments, and writes its direction. `touched` is null, or receives the touched rows of w, for their
// norm.
KERNEL void lamb_direction(GLOBAL const float *RESTRICT w, GLOBAL const float *RESTRICT g, GLOBAL float *RESTRICT s0,
                           GLOBAL float *RESTRICT s1, GLOBAL const int *RESTRICT rows, int count, int width,
                           GLOBAL const float *RESTRICT scale, float clip, float l2, float keep_1, float fresh_1,
                           float fresh_2, float epsilon, float keep_2, float correction_1, float correction_2,
                           float weight_decay, GLOBAL float *RESTRICT direction, GLOBAL float *RESTRICT touched) {
    const float factor = scale ? *scale : 1.0f;
    FOR_EACH (i, count) {
        const int cell = cell_of(i, rows, width);
        const float gradient = prepared(g[i], w[cell], factor, clip, l2);
        s0[cell] = keep_1 * s0[cell] + fresh_1 * gradient;
        s1[cell] = keep_2 * s1[cell] + fresh_2 * gradient * gradient;
        const float mean = s0[cell] / correction_1, spread = s1[cell] / correction_2;
        direction[i] = mean / (sqrt(spread) + epsilon) + weight_decay * w[cell];
        if (touched)
            touched[i] = w[cell];
    }
}
