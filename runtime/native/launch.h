/* Launches a decided call: with or without the GIL, and in the GPU's context. */

/* Releasing the GIL costs more than a call this short, and up to 5 ms if another thread takes
   it. */
#define SHORT_NANOSECONDS 2000
#define LONG_NANOSECONDS 20000000
#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static inline int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

/* A hash of what the duration of a call usually depends on: its shapes and its scalars. */
static inline uint64_t hash_work(const Route *route, const km_call *call) {
    uint64_t hash = 1;
    KM_FOR_EACH_BIT(i, route->scalars)
        hash = mix(hash, km_registers_of(call, i)[KM_CELL].bits);
    return mix(hash, call->shape_hash);
}

/* Keeps the GIL only for a call that was short when last timed, with these same shapes and scalars.
   If such a call then turns out long, because of its data, the route never keeps the GIL again. */
static inline int run_on_cpu(Route *route, km_call *call) {
    uint64_t work = hash_work(route, call);
    Timing *timing = &route->timings[work % TIMING_COUNT];
    if (timing->work == work && timing->is_short && !route->is_unpredictable) {
        int64_t started = nanoseconds(CLOCK_MONOTONIC_COARSE);
        int status = km_launch(call, NULL);
        route->is_unpredictable = nanoseconds(CLOCK_MONOTONIC_COARSE) - started > LONG_NANOSECONDS;
        return status;
    }
    /* Only a call that has been seen before is timed. */
    int is_timed = timing->work == work && !route->is_unpredictable;
    PyThreadState *thread = PyEval_SaveThread();
    int64_t started = is_timed ? nanoseconds(CLOCK_MONOTONIC) : 0;
    int status = km_launch(call, NULL);
    int is_short = is_timed && nanoseconds(CLOCK_MONOTONIC) - started < SHORT_NANOSECONDS;
    PyEval_RestoreThread(thread);
    *timing = (Timing){work, is_short};
    return status;
}

enum context { PRIMARY_CONTEXT, NO_CONTEXT, APPLICATION_CONTEXT };

static inline enum context current_context(const Gpu *gpu) {
    void *context = NULL;
    int device;
    if (!gpu->get_context) /* HIP, where Python has to switch to another device */
        return gpu->get_device(&device) == 0 && device == gpu->device ? PRIMARY_CONTEXT
                                                                      : APPLICATION_CONTEXT;
    if (gpu->get_context(&context) == 0 && context == gpu->primary_context)
        return PRIMARY_CONTEXT;
    int is_on_it = context && gpu->get_device(&device) == 0 && device == gpu->device;
    return is_on_it ? APPLICATION_CONTEXT : NO_CONTEXT;
}

static int find_stream(const Gpu *gpu, void **stream) {
    if (gpu->exchange)
        return gpu->exchange->current_stream(DLPACK_CUDA, gpu->device, stream) == 0;
    PyObject *number = PyObject_CallNoArgs(gpu->current_stream);
    *stream = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

/* Python serves a stream that is being captured, since the graph must keep binaries and memory
   alive. */
static inline int is_capturing(const Gpu *gpu, void *stream) {
    int capture_status = 0;
    return stream && (gpu->is_capturing(stream, &capture_status) != 0 || capture_status);
}

#define LARGEST_PORTABLE_CLUSTER 8

/* A larger cluster may not fit in a green context, which Python has to check. */
static inline int may_lack_room(const Gpu *gpu, const km_call *call, void *stream) {
    void *context = NULL;
    return stream && call->largest_cluster > LARGEST_PORTABLE_CLUSTER &&
           (gpu->stream_context(stream, &context) != 0 || context != gpu->primary_context);
}

/* Always without the GIL: a launch blocks while the driver's queue is full. */
static int run_on_gpu(const Gpu *gpu, km_call *call, void *stream, int needs_context) {
    void *popped;
    PyThreadState *thread = PyEval_SaveThread();
    int status = needs_context ? gpu->push_context(gpu->primary_context) : 0;
    if (!status) {
        status = km_launch(call, stream);
        if (needs_context)
            gpu->pop_context(&popped);
    }
    PyEval_RestoreThread(thread);
    return status;
}
