/* An application of a C library's kernels: on a stream of its own, in a graph, and in a new thread. */

#include <cuda_runtime.h>
#include <mykernels.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s\n", __LINE__, mykernels_last_error());                        \
        exit(1);                                                                                   \
    }

enum { N = 100003 };
static float host[N], wanted[N], *x, *y, *total;

/* total = sum(2 x + x), through Triton, CUDA, and two launches with a workspace. */
static void *enqueue(void *stream) {
    REQUIRE(mykernels_double_cuda(x, y, N, stream) == MYKERNELS_OK);
    REQUIRE(mykernels_saxpy_cuda(1.0f, x, y, N, stream) == MYKERNELS_OK);
    REQUIRE(mykernels_total_f32_cuda(y, total, N, stream) == MYKERNELS_OK);
    return NULL;
}

static void check_and_clear(float sum) {
    static float got[N];
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    cudaMemcpy(got, y, sizeof got, cudaMemcpyDeviceToHost);
    for (int i = 0; i < N; i++)
        REQUIRE(got[i] == wanted[i] + host[i]);
    cudaMemcpy(got, total, sizeof(float), cudaMemcpyDeviceToHost);
    REQUIRE(got[0] == 3 * sum);
    cudaMemset(y, 0, sizeof got);
    cudaMemset(total, 0, sizeof(float));
    cudaDeviceSynchronize();
}

/* Copies a block of x into rows of another length, through TMA descriptors with those strides. */
static void copy_a_view(cudaStream_t stream) {
    enum { ROWS = 50, COLUMNS = 68, FROM = 128, TO = 76 };
    static float got[ROWS * TO];
    const int64_t from[] = {FROM, 1}, to[] = {TO, 1}, unaligned[] = {FROM + 1, 1};
    REQUIRE(mykernels_copy_view_f32_strided_cuda(x, y, ROWS, COLUMNS, from, to, stream) ==
            MYKERNELS_OK);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    cudaMemcpy(got, y, sizeof got, cudaMemcpyDeviceToHost);
    for (int i = 0; i < ROWS * TO; i++)
        REQUIRE(got[i] == (i % TO < COLUMNS ? host[i / TO * FROM + i % TO] : 0));
    REQUIRE(mykernels_copy_view_f32_strided_cuda(x, y, ROWS, COLUMNS, unaligned, to, stream) ==
            MYKERNELS_NO_VARIANT);
}

int main(void) {
    float sum = 0;
    for (int i = 0; i < N; i++)
        sum += host[i] = (float)(i % 7);
    REQUIRE(mykernels_twice(host, wanted, N) == MYKERNELS_OK && wanted[6] == 12);

    cudaStream_t stream;
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    cudaMalloc((void **)&x, sizeof host);
    cudaMalloc((void **)&y, sizeof host);
    cudaMalloc((void **)&total, sizeof(float));
    cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();

    /* These are the first calls, so their binaries load while the stream is captured. */
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    enqueue(stream);
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiateWithFlags(&runnable, graph, 0) == cudaSuccess);
    REQUIRE(cudaGraphLaunch(runnable, stream) == cudaSuccess);
    check_and_clear(sum);

    enqueue(stream);
    check_and_clear(sum);

    pthread_t with_no_context;
    pthread_create(&with_no_context, NULL, enqueue, NULL);
    pthread_join(with_no_context, NULL);
    check_and_clear(sum);

    copy_a_view(stream);
    REQUIRE(mykernels_double_cuda(x, x + 1, N - 1, stream) == MYKERNELS_BAD_ARGUMENT);
    puts("right");
}
