/* A cursor is a position in a walk. */
#pragma once
#include "api/arrays.h"
#include "runtime/common.h"

typedef struct {
    const walk *walk;
    int64_t offset; /* of the current element */
    int64_t index[32];
} cursor;

INLINE int64_t walk_length(const walk *w) {
    int64_t length = 1;
    for (int i = 0; i < w->depth; i++)
        length *= w->loops[i].size;
    return length;
}

/* Puts *c at element number `position` of a walk. */
INLINE void cursor_start(cursor *c, const walk *w, int64_t position) {
    c->walk = w;
    c->offset = 0;
    int i = 0;
    do {
        c->index[i] = i + 1 < w->depth ? next_digit(&position, w->loops[i].size) : position;
        c->offset += c->index[i] * w->loops[i].stride;
    } while (++i < w->depth);
}

/* How many elements the innermost loop has left, the current one included. */
INLINE int64_t cursor_run(const cursor *c) { return c->walk->loops[0].size - c->index[0]; }

/* Moves on by `steps` of loop number `level`, which must have that many left. */
INLINE void cursor_advance(cursor *c, int level, int64_t steps) {
    for (; level < c->walk->depth; level++, steps = 1) {
        loop l = c->walk->loops[level];
        c->offset += steps * l.stride;
        if ((c->index[level] += steps) < l.size)
            return;
        c->offset -= l.size * l.stride;
        c->index[level] = 0;
    }
}
