/* Each thread's own memory, and how much of it this CPU's cache holds. */
#pragma once
#include <unistd.h>

#include "tiles.h"

enum {
    MAX_BLOCK_BYTES = 1 << 20,
    SIXTEENTHS_OF_L2 = 6,
    MAX_DEPTH = 1024,
    STAGED_ROWS = 48,
    /* A power of two would put all rows into the same cache sets. */
    STAGED_STRIDE = MAX_DEPTH + LINE,
    MAX_SEGMENTS = 65,
};

/* Too large for a stack, and malloc at each call would cost page faults. */
struct scratch {
    scalar panels[MAX_BLOCK_BYTES / sizeof(scalar) + (MAX_BLOCK_BYTES / sizeof(scalar)) / 4];
    scalar staged[LINE + STAGED_ROWS * STAGED_STRIDE]; /* rows of a that cannot be read in place */
    struct range staged_rows;
    struct segment segments[MAX_SEGMENTS];
};

static struct scratch *own_scratch(void) {
    /* Aligned by hand, since not every loader aligns a thread's variables. */
    static _Thread_local char memory[sizeof(struct scratch) + 64];
    return (struct scratch *)(memory + -(uintptr_t)memory % 64);
}

/* The scalars in a block of b. It shares L2 with the next one, and with a and c on their way. */
static int64_t block_capacity(void) {
    static _Thread_local int64_t capacity;
    if (!capacity) {
        int64_t l2_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
        l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
        l2_bytes = l2_bytes >= 128 << 10 ? l2_bytes : 512 << 10;
        capacity = least(l2_bytes, 2 << 20) / sizeof(scalar);
    }
    return capacity * SIXTEENTHS_OF_L2 / 16;
}
