#include <stdint.h>

void rows(const float *x, const float *y, float *out, float *total, int64_t m, int64_t n,
          int64_t x_row, int64_t y_row, int64_t out_row, int64_t total_row) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) {
            total[i * total_row + j] += x[i * x_row + j];
            out[i * out_row + j] = x[i * x_row + j] + y[i * y_row + j];
        }
}
