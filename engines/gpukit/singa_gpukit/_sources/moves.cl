// Many copies in one launch, for a device that can follow pointers that it finds in memory.

typedef struct {
    GLOBAL const uint *source;
    GLOBAL uint *target;
    long long words;
    long long first_group; // the first work-group that copies it
} Move;

// Each work-group finds its move by binary search, and copies one span of it.
KERNEL void move_all(GLOBAL const Move *RESTRICT moves, int count) {
    int found = 0;
    for (int end = count; end - found > 1;) {
        const int middle = (found + end) / 2;
        if (moves[middle].first_group <= GROUP_ID)
            found = middle;
        else
            end = middle;
    }
    const Move move = moves[found];
    const long long start = (GROUP_ID - move.first_group) * SPAN;
    GLOBAL const uint *RESTRICT source = move.source + start;
    GLOBAL uint *RESTRICT target = move.target + start;
    const int words = move.words - start < SPAN ? (int)(move.words - start) : SPAN;
    for (int i = ITEM_ID; i < words; i += GROUP)
        target[i] = source[i];
}
