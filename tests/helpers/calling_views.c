/* An application of the C library of projects/views. */

#include <mine.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s\n", __LINE__, mine_last_error());                             \
        exit(1);                                                                                   \
    }
#define REFUSED(call, status, cause) REQUIRE((call) == (status) && strstr(mine_last_error(), cause))

enum { THREADS = 40 }; /* more than the library keeps state for */
static const float a[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, b[4] = {1, 10, 100, 1000};

/* Two batches of m rows times one transposed b, into every other element. */
static void *multiply(void *unused) {
    const int64_t a_strides[] = {6, 2, 1}, b_strides[] = {0, 1, 2}, out_strides[] = {12, 4, 2};
    for (int round = 0; round < 2000; round++) {
        int m = 1 + round / 2 % 3;
        float out[24];
        for (int i = 0; i < 24; i++)
            out[i] = -1;
        REQUIRE(mine_product_strided(a, b, out, 2, m, 2, 2, a_strides, b_strides, out_strides) ==
                MINE_OK);
        for (int i = 0; i < 24; i++) {
            const float *row = a + i / 4 * 2, *column = b + i % 4;
            int is_written = i % 2 == 0 && i % 12 / 4 < m;
            REQUIRE(out[i] == (is_written ? row[0] * column[0] + row[1] * column[1] : -1));
        }
    }
    return unused;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, multiply, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    /* In the plain function, each batch has its own b. A sum of no elements is 0. */
    _Alignas(8) float out[8] = {7, 7, 7, 7, 7}, x[8] = {1, 2, 3, 4, 5, 6, 7, 8}, total[8] = {0};
    REQUIRE(mine_product(a, b, out, 2, 1, 2, 1, false, false) == MINE_OK);
    REQUIRE(out[0] == 21 && out[1] == 4300);
    REQUIRE(mine_product(NULL, NULL, out, 1, 2, 0, 2, false, false) == MINE_OK);
    REQUIRE(out[0] == 0 && out[3] == 0 && out[4] == 7);

    const int64_t backwards[] = {-4, 1}, halves[] = {4, 1}, repeated[] = {0, 1}, gaps[] = {4, 2};
    const int64_t huge[] = {INT64_MAX, 1};
    REQUIRE(mine_rows_strided(x + 4, b, x + 2, total, 2, 2, backwards, repeated, halves, NULL) ==
            MINE_OK);
    REQUIRE(x[2] == 6 && x[3] == 16 && x[6] == 2 && x[7] == 12 && total[0] == 5 && total[3] == 2);
    REFUSED(mine_rows_strided(x, b, out, total, 2, 2, gaps, NULL, NULL, NULL), MINE_NO_VARIANT,
            "with these strides");
    REQUIRE(strstr(mine_last_error(), "needs `stride(x, 1) ==") && !mine_last_variant());
    REFUSED(mine_rows_strided(x, b, out, total, 2, 2, NULL, NULL, repeated, NULL),
            MINE_BAD_ARGUMENT, "out is written, but its strides");
    REFUSED(mine_rows_strided(x, b, x + 1, total, 2, 2, halves, NULL, halves, NULL),
            MINE_BAD_ARGUMENT, "out is written, but may overlap x");
    REFUSED(mine_rows_strided(x, b, out, total, 2, 2, huge, NULL, NULL, NULL), MINE_BAD_ARGUMENT,
            "x has strides that no array can have");
    puts("right");
}
