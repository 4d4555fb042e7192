// The update of many parameters, for a device that can follow pointers that it finds in memory.

#include "member.h"

typedef struct {
    GLOBAL Pack *w, *s0, *s1, *s2;
} Stored;

// `gradients` has an address for each of the `count` members. The steps follow them, so that one upload brings both.
KERNEL void updates(GLOBAL const Member *RESTRICT members, GLOBAL const int *RESTRICT owners,
                    GLOBAL const float *RESTRICT scale, GLOBAL const Stored *RESTRICT stored,
                    GLOBAL const Pack *GLOBAL const *RESTRICT gradients, int count) {
    const int owner = owners[GROUP_ID];
    const Stored own = stored[owner];
    GLOBAL const Step *steps = (GLOBAL const Step *)(gradients + count);
    update_member(members[owner], steps, scale, gradients[owner], own.w, own.s0, own.s1, own.s2);
}
