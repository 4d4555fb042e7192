#include "softmax.h"

#include <math.h>

#define AT(m, i, j) (m).data[(i) * (m).row_stride + (j) * (m).column_stride]

int softmax_forward(const forward_arguments *a) {
    for (long i = 0; i < a->rows; i++) {
        float largest = -INFINITY;
        double sum = 0;
        for (long j = 0; j < a->columns; j++)
            largest = fmaxf(largest, AT(a->x, i, j));
        for (long j = 0; j < a->columns; j++)
            sum += AT(a->y, i, j) = expf(AT(a->x, i, j) - largest);
        for (long j = 0; j < a->columns; j++)
            AT(a->y, i, j) /= (float)sum;
    }
    return 0;
}

int softmax_backward(const backward_arguments *a) {
    for (long i = 0; i < a->rows; i++) {
        double dot = 0;
        for (long j = 0; j < a->columns; j++)
            dot += AT(a->y, i, j) * AT(a->dy, i, j);
        for (long j = 0; j < a->columns; j++)
            AT(a->dx, i, j) = AT(a->y, i, j) * (AT(a->dy, i, j) - (float)dot);
    }
    return 0;
}
