// A sweep visits an array channel by channel, for sums and norms. It works on an array seen as (outer, channels,
// inner). A matrix's rows are the channels of (1, rows, columns), and its columns are those of (rows, columns, 1).
//
// A work-group takes a part of `across` neighbouring channels, each with a team of GROUP / across work-items. Runs of
// `lanes` work-items lie along the inner axis, so that neighbours read neighbouring addresses whatever the shape.
//
// A pack lies along the inner axis, or BY_COLUMNS along the channels, and that axis is counted in packs. So a team may
// have several channels at once. Float j of a pack then belongs to its channel number j % TEAM_CHANNELS.

#ifdef BY_COLUMNS
#define TEAM_CHANNELS PACK
#else
#define TEAM_CHANNELS 1
#endif

// The team's channels: n counts them, and c is their number in the array.
#define FOR_CHANNELS(n, c, share) \
    UNROLL                        \
    for (int n = 0, c = share.channel * TEAM_CHANNELS; n < TEAM_CHANNELS; n++, c++)

#define SCRATCH_SIZE (TEAM_CHANNELS * GROUP)

typedef struct {
    int outer, channels, inner;
    int outer_part, inner_part; // the size of a part
    int parts;                  // of one channel
    Divisor lanes, across, channel_blocks, inner_parts;
} Sweep;

// One work-item's share of a sweep.
typedef struct {
    int channel; // always in range: a team past the last channel repeats it, with no elements
    int parts, part, part_size;
    int team, rank, cell; // the team's size, the work-item's number in it, and its index in the scratch array
    bool leads;           // true for the one work-item that should write the team's results
    int outer_begin, outer_end, outer_step, outer_stride;
    int inner_begin, inner_end, inner_step;
    int origin; // where the channel starts
} Share;

FUNCTION Share share_of(GLOBAL const Sweep *plan) {
    const Sweep sweep = *plan;
    int item = ITEM_ID, part = GROUP_ID;
    const int lanes = GROUP == 1 ? 1 : sweep.lanes.size, across = GROUP == 1 ? 1 : sweep.across.size;
    const int lane = take_digit(&item, sweep.lanes), member = take_digit(&item, sweep.across);
    const int channel = take_digit(&part, sweep.channel_blocks) * across + member;

    Share share;
    share.channel = min(channel, sweep.channels - 1);
    share.parts = sweep.parts;
    share.part = part;
    share.team = GROUP / across;
    share.rank = item * lanes + lane;
    share.cell = member * share.team + share.rank;
    share.leads = share.rank == 0 && channel < sweep.channels;

    const int inner_first = take_digit(&part, sweep.inner_parts) * sweep.inner_part;
    const int outer_first = part * sweep.outer_part;
    const int inner_count = min(sweep.inner_part, sweep.inner - inner_first);
    const int outer_count = channel < sweep.channels ? min(sweep.outer_part, sweep.outer - outer_first) : 0;
    share.part_size = outer_count * inner_count;
    share.outer_begin = outer_first + item;
    share.outer_end = outer_first + outer_count;
    share.outer_step = share.team / lanes;
    share.outer_stride = sweep.channels * sweep.inner;
    share.inner_begin = inner_first + lane;
    share.inner_end = inner_first + inner_count;
    share.inner_step = lanes;
    share.origin = share.channel * sweep.inner;
    return share;
}

// Loops over the array indices of a share.
#define FOR_SHARE(i, share)                                                                       \
    for (int outer_ = share.outer_begin; outer_ < share.outer_end; outer_ += share.outer_step)    \
        ROLLED_IF_PACKED                                                                          \
    for (int start_ = outer_ * share.outer_stride + share.origin, i = start_ + share.inner_begin; \
         i < start_ + share.inner_end; i += share.inner_step)

// Where a team's result for channel c goes in an array (channels, parts).
FUNCTION int slot_of(Share share, int c) { return c * share.parts + share.part; }

// Combines each of `count` values over the team by a tree, in a fixed order, and gives all its members the results.
// Every work-item of the group must call it. `scratch` has count · GROUP cells.
FUNCTION void team_reduce(float *values, int count, bool maximum, Share share, SHARED_POINTER float *scratch) {
#if GROUP > 1
    UNROLL
    for (int n = 0; n < count; n++)
        scratch[n * GROUP + share.cell] = values[n];
    for (int reach = share.team / 2; reach > 0; reach /= 2) {
        BARRIER();
        if (share.rank < reach) {
            UNROLL
            for (int n = 0; n < count; n++) {
                const float other = scratch[n * GROUP + share.cell + reach];
                scratch[n * GROUP + share.cell] = values[n] = maximum ? fmax(values[n], other) : values[n] + other;
            }
        }
    }
    BARRIER();
    UNROLL
    for (int n = 0; n < count; n++)
        values[n] = scratch[n * GROUP + share.cell - share.rank];
    BARRIER();
#endif
}

FUNCTION float team_sum(float value, Share share, SHARED_POINTER float *scratch) {
    team_reduce(&value, 1, false, share, scratch);
    return value;
}

// A sum for each of the team's channels, in place. `scratch` has SCRATCH_SIZE cells.
FUNCTION void team_sums(float *values, Share share, SHARED_POINTER float *scratch) {
    team_reduce(values, TEAM_CHANNELS, false, share, scratch);
}

// Adds up each channel's values over the team, and writes them to an array (channels, parts).
FUNCTION void store_sums(GLOBAL float *partials, float *sums, Share share, SHARED_POINTER float *scratch) {
    team_sums(sums, share, scratch);
    if (share.leads) {
        FOR_CHANNELS (n, c, share)
            partials[slot_of(share, c)] = sums[n];
    }
}

// The largest value that is not NaN.
FUNCTION float team_max(float value, Share share, SHARED_POINTER float *scratch) {
    team_reduce(&value, 1, true, share, scratch);
    return value;
}

FUNCTION float team_dot(GLOBAL const float *a, GLOBAL const float *b, Share share, SHARED_POINTER float *scratch) {
    ANY_ORDER
    float sum = 0.0f;
    FOR_SHARE (i, share)
        sum += a[i] * b[i];
    return team_sum(sum, share, scratch);
}
