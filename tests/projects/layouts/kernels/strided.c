void dots(const float *a, const float *b, float *out, int64_t batch, int64_t m, int64_t n,
          int64_t k, int64_t a_row, int64_t a_column, int64_t b_row, int64_t b_column) {
    for (int64_t p = 0; p < batch; p++, a += m * k, b += k * n)
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < n; j++) {
                float sum = 0;
                for (int64_t l = 0; l < k; l++)
                    sum += a[i * a_row + l * a_column] * b[l * b_row + j * b_column];
                *out++ = sum;
            }
}
