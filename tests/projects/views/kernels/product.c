#include <stdint.h>

#define STRIDES(x) int64_t x##0, int64_t x##1, int64_t x##2, int64_t x##_row, int64_t x##_column
#define MATRIX(x) (x + p % size0 * x##0 + p / size0 % size1 * x##1 + p / (size0 * size1) * x##2)

void product(const float *a, const float *b, float *out, int64_t batch, int64_t m, int64_t n,
             int64_t k, int64_t size0, int64_t size1, STRIDES(a), STRIDES(b), STRIDES(out)) {
    for (int64_t p = 0; p < batch; p++)
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < n; j++)
                for (int64_t t = 0; t < k; t++)
                    MATRIX(out)[i * out_row + j * out_column] +=
                        MATRIX(a)[i * a_row + t * a_column] * MATRIX(b)[t * b_row + j * b_column];
}
