void total(const float **rows, float *out, long count, long n) {
    for (long i = 0; i < n; i++) {
        out[i] = 0;
        for (long row = 0; row < count; row++)
            out[i] += rows[row][i];
    }
}
