/* A matrix of floats with any strides, which count elements. */
typedef struct {
    float *data;
    long row_stride, column_stride;
} matrix;

/* A function that can be replayed takes all its arguments in one struct, and returns 0. */
typedef struct {
    long rows, columns;
    matrix x, y;
} forward_arguments;

typedef struct {
    long rows, columns;
    matrix y, dy, dx;
} backward_arguments;

int softmax_forward(const forward_arguments *a);
int softmax_backward(const backward_arguments *a);
