// The update of many dense parameters in one launch. Each work-group takes one span of one parameter.

#include "update.h"

// One of the launch's parameters. A kernel's `owners` has the number of each work-group's member.
typedef struct {
    int count, options;
    int step;        // its index in the array of steps
    int first_group; // the first work-group that updates it
} Member;

FUNCTION void update_member(Member member, GLOBAL const Step *steps, GLOBAL const float *scale, GLOBAL const Pack *g,
                            GLOBAL Pack *w, GLOBAL Pack *s0, GLOBAL Pack *s1, GLOBAL Pack *s2) {
    const Parameter parameter = {w, s0, s1, s2, member.count, member.options};
    update_span(parameter, g, GROUP_ID - member.first_group, scale ? *scale : 1.0f, steps[member.step]);
}
