#include <time.h>

void add_blocks(const int32_t *x, int64_t *partial, int64_t n, int64_t block) {
    for (int64_t i = 0; i < n; i++)
        partial[i / block] += x[i];
}

void add_up(const int64_t *partial, int64_t *out, int64_t count) {
    *out = 0;
    for (int64_t i = 0; i < count; i++)
        *out += partial[i];
}

void doubled(const float *x, const float *y, float *out, int64_t n) {
    if ((uintptr_t)x % 128 || (uintptr_t)out % 256)
        __builtin_trap();
    for (int64_t i = 0; i < n; i++)
        out[i] = 2 * x[i] + y[i];
}

void await_flag(int64_t patience, volatile int32_t *flags) {
    flags[0] = 1;
    if (patience > 10) {
        for (time_t end = time(NULL) + patience; !flags[1] && time(NULL) < end;)
            continue;
        flags[0] = flags[1] ? 2 : 3;
    }
}
