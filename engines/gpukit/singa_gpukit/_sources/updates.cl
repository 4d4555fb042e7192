// The update of many dense parameters in one launch, for a device whose memory may hold addresses.

#include "update.h"

typedef struct {
    Parameter parameter;
    int step;        // which of the steps it takes
    int first_group; // of those that work on it
} Member;

// `owners` has each work-group's member. `news` has the address of each member's gradient, and then the steps.
KERNEL void updates(GLOBAL const Member *RESTRICT members, int count, GLOBAL const int *RESTRICT owners,
                    GLOBAL const Pack *GLOBAL const *RESTRICT news, GLOBAL const float *RESTRICT scale) {
    const int owner = owners[GROUP_ID];
    const Member member = members[owner];
    const Step step = ((GLOBAL const Step *)(news + count))[member.step];
    update_span(member.parameter, news[owner], GROUP_ID - member.first_group, scale ? *scale : 1.0f, step);
}
