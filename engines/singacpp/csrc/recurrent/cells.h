/* The cells: one step for one vector of hidden units, forward and backward. */
#pragma once
#include "api/recurrent.h"
#include "runtime/vector_math.h"

/* Vectors that lie `pitch` floats apart, one for each gate, of which `count` lanes exist. */
typedef struct {
    float *first;
    int64_t pitch, count;
} gate_vectors;

INLINE vec get(gate_vectors v, int gate) { return vec_load_first(v.first + gate * v.pitch, v.count); }

INLINE vec put(gate_vectors v, int gate, vec value) {
    vec_store_first(v.first + gate * v.pitch, value, v.count);
    return value;
}

enum { INPUT, FORGET, CANDIDATE, OUTPUT, OLD_CELL }; /* a row of 'lstm' gates on the tape */
enum { RESET, UPDATE, NEW, NEW_FROM_STATE };         /* and of 'gru' gates */

/* In the forward pass, `gates` holds W·x + bW + R·h + bR, except that the two halves of the 'gru' candidate are
   separate. Each function overwrites `gates` with what the backward pass needs, and returns the new h. */

INLINE vec plain_forward(cell_mode mode, gate_vectors gates) {
    return put(gates, 0, mode == CELL_TANH ? vec_tanh(get(gates, 0)) : vec_relu(get(gates, 0)));
}

INLINE vec lstm_forward(gate_vectors gates, gate_vectors c) {
    vec i = vec_sigmoid(get(gates, INPUT)), f = vec_sigmoid(get(gates, FORGET));
    vec g = vec_tanh(get(gates, CANDIDATE)), o = vec_sigmoid(get(gates, OUTPUT));
    vec old = get(c, 0);
    put(gates, INPUT, i), put(gates, FORGET, f), put(gates, CANDIDATE, g), put(gates, OUTPUT, o);
    put(gates, OLD_CELL, old);
    return o * vec_tanh(put(c, 0, vec_fma(f, old, i * g)));
}

INLINE vec gru_forward(gate_vectors gates, vec h) {
    vec r = vec_sigmoid(get(gates, RESET)), z = vec_sigmoid(get(gates, UPDATE));
    vec n = vec_tanh(vec_fma(r, get(gates, NEW_FROM_STATE), get(gates, NEW)));
    put(gates, RESET, r), put(gates, UPDATE, z), put(gates, NEW, n);
    return vec_fma(z, h - n, n);
}

/* In the backward pass, dh is the gradient of the new h, and `da` gets the gradient of W·x + bW. Except in 'gru', that
   is also the gradient of R·h + bR. */

INLINE vec sigmoid_derivative(vec y) { return y * (1 - y); }
INLINE vec tanh_derivative(vec y) { return vec_fma(-y, y, vec_splat(1)); }

INLINE void plain_backward(cell_mode mode, gate_vectors gates, vec dh, gate_vectors da) {
    vec h = get(gates, 0);
    put(da, 0, mode == CELL_TANH ? dh * tanh_derivative(h) : vec_where(~(h <= 0), dh));
}

INLINE void lstm_backward(gate_vectors gates, vec dh, gate_vectors dc, gate_vectors da) {
    vec i = get(gates, INPUT), f = get(gates, FORGET), g = get(gates, CANDIDATE), o = get(gates, OUTPUT);
    vec old = get(gates, OLD_CELL), tanh_c = vec_tanh(vec_fma(f, old, i * g));
    vec dcell = vec_fma(dh * o, tanh_derivative(tanh_c), get(dc, 0));
    put(da, INPUT, dcell * g * sigmoid_derivative(i));
    put(da, FORGET, dcell * old * sigmoid_derivative(f));
    put(da, CANDIDATE, dcell * i * tanh_derivative(g));
    put(da, OUTPUT, dh * tanh_c * sigmoid_derivative(o));
    put(dc, 0, dcell * f);
}

/* Returns the part of the old h's gradient that does not go through R. */
INLINE vec gru_backward(gate_vectors gates, vec h, vec dh, gate_vectors da, gate_vectors db) {
    vec r = get(gates, RESET), z = get(gates, UPDATE), n = get(gates, NEW);
    vec dn = dh * (1 - z) * tanh_derivative(n);
    put(db, RESET, put(da, RESET, dn * get(gates, NEW_FROM_STATE) * sigmoid_derivative(r)));
    put(db, UPDATE, put(da, UPDATE, dh * (h - n) * sigmoid_derivative(z)));
    put(db, NEW, put(da, NEW, dn) * r);
    return dh * z;
}
