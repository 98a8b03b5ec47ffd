/* Each thread's packing buffers. Their size does not depend on the problem. */
#pragma once
#include "microkernel.h"

enum {
    MAX_L2_BYTES = 2 << 20, /* a larger L2 is used only this far */
    MAX_DEPTH = 1024,       /* of a block */
    MAX_SEGMENTS = 65,
    STAGED_ROWS = 48,
    /* A power of two would put all rows into the same cache sets. */
    STAGED_STRIDE = MAX_DEPTH + LINE,
};

struct scratch {
    scalar panels[MAX_L2_BYTES / 2 / sizeof(scalar)];
    scalar staged[LINE + STAGED_ROWS * STAGED_STRIDE]; /* rows of a that cannot be read in place */
    struct range staged_rows;
    struct segment segments[MAX_SEGMENTS];
};

/* It is too large for a stack, and malloc at each call would cost page faults. */
static struct scratch *own_scratch(void) {
    /* Aligned by hand, since not every loader aligns a thread's variables. */
    static _Thread_local char memory[sizeof(struct scratch) + 64];
    return (struct scratch *)(memory + -(uintptr_t)memory % 64);
}
