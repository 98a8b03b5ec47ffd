void pad(const int16_t *x, int8_t width, int16_t *padded, int64_t *total, int64_t n,
         int64_t length) {
    *total = 0;
    for (int64_t i = 0; i < length; i++) {
        padded[i] = i >= width && i < width + n ? x[i - width] : 0;
        *total += padded[i];
    }
}

void count(_Bool up, uint8_t *counts, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        counts[i] += up;
}
