/* Runs a plan's launches. `cells` holds the address or the scalar of each slot. */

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

static inline void point_at_parameters(const Launch *launch, uint64_t *cells, void **pointers) {
    for (Py_ssize_t i = 0; i < launch->parameter_count; i++) {
        Parameter *parameter = &launch->parameters[i];
        pointers[i] = parameter->slot < 0 ? (void *)&parameter->constant : &cells[parameter->slot];
    }
}

static int call_entries(const CachedPlan *plan, uint64_t *cells) {
    void *pointers[MAX_PARAMETERS];
    int status = 0;
    for (Py_ssize_t i = 0; i < plan->slot_count; i++)
        if (plan->slots[i].is_zeroed)
            memset((void *)(uintptr_t)cells[i], 0, plan->slots[i].bytes);
    for (Py_ssize_t i = 0; !status && i < plan->launch_count; i++) {
        point_at_parameters(&plan->launches[i], cells, pointers);
        status = ((int (*)(void **))(uintptr_t)plan->launches[i].handle)(pointers);
    }
    return status;
}

/* Keeps the GIL only for a call that was short when last timed, with these same scalars. If such a
   call then turns out long, because of its data, the plan never keeps the GIL again. */
static inline int run_on_cpu(CachedPlan *plan, uint64_t *cells, uint64_t scalars) {
    if (plan->duration == SHORT && plan->timed_scalars == scalars) {
        int64_t started = nanoseconds(CLOCK_MONOTONIC_COARSE);
        int status = call_entries(plan, cells);
        if (nanoseconds(CLOCK_MONOTONIC_COARSE) - started > LONG_NANOSECONDS)
            plan->duration = UNPREDICTABLE;
        return status;
    }
    /* A call is not timed while its scalars keep changing. */
    int is_timed = plan->duration != UNPREDICTABLE && plan->timed_scalars == scalars;
    PyThreadState *thread = PyEval_SaveThread();
    int64_t started = is_timed ? nanoseconds(CLOCK_MONOTONIC) : 0;
    int status = call_entries(plan, cells);
    int is_short = is_timed && nanoseconds(CLOCK_MONOTONIC) - started < SHORT_NANOSECONDS;
    PyEval_RestoreThread(thread);
    if (plan->duration != UNPREDICTABLE)
        plan->duration = is_short ? SHORT : UNTIMED;
    plan->timed_scalars = scalars;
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

/* Python serves a stream that is being captured, since the graph must keep binaries and memory
   alive. It also serves a green context's stream if the launch may not fit there. */
static inline int is_ordinary_stream(const Gpu *gpu, void *stream) {
    int capture_status = 0;
    void *context = NULL;
    if (!stream)
        return 1;
    if (gpu->is_capturing(stream, &capture_status) != 0 || capture_status)
        return 0;
    return !gpu->stream_context ||
           (gpu->stream_context(stream, &context) == 0 && context == gpu->primary_context);
}

/* These follow cuda.h. */
enum { COOPERATIVE = 2, CLUSTER_DIMENSION = 4, PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
enum { PROMOTING_128_BYTES = 2 };
typedef struct {
    _Alignas(128) uint64_t words[16];
} EncodedMap;
typedef struct {
    _Alignas(8) unsigned id;
    unsigned padding, value[16];
} LaunchAttribute;
typedef struct {
    unsigned geometry[7];
    void *stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

static int encode(const Gpu *gpu, const TensorMap *map, uint64_t address, EncodedMap *encoded) {
    if (map->is_im2col)
        return gpu->encode_im2col(encoded, map->type, map->rank, address, map->sizes, map->strides,
                                  map->corners, map->corners + 2, map->box[0], map->box[1],
                                  map->steps, 0, map->swizzle, PROMOTING_128_BYTES, 0);
    return gpu->encode_map(encoded, map->type, map->rank, address, map->sizes, map->strides,
                           map->box, map->steps, 0, map->swizzle, PROMOTING_128_BYTES, 0);
}

static int launch_on_gpu(const Gpu *gpu, const Launch *launch, uint64_t *cells, void *stream) {
    void *pointers[MAX_PARAMETERS], *function = (void *)(uintptr_t)launch->handle;
    EncodedMap encoded[MAX_TENSOR_MAPS];
    point_at_parameters(launch, cells, pointers);
    for (Py_ssize_t i = 0; i < launch->map_count; i++) {
        const TensorMap *map = &launch->maps[i];
        int status = encode(gpu, map, *(uint64_t *)pointers[map->position], &encoded[i]);
        if (status)
            return status;
        encoded[i].words[1] &= ~(uint64_t)map->cleared_bits;
        pointers[map->position] = &encoded[i];
    }
    const unsigned *g = launch->geometry, *c = launch->cluster;
    LaunchAttribute attributes[3];
    unsigned count = 0;
    if (c[0] * c[1] * c[2] > 1)
        attributes[count++] = (LaunchAttribute){CLUSTER_DIMENSION, 0, {c[0], c[1], c[2]}};
    if (launch->starts_early)
        attributes[count++] = (LaunchAttribute){PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    if (launch->is_cooperative)
        attributes[count++] = (LaunchAttribute){COOPERATIVE, 0, {1}};
    if (!count)
        return gpu->launch(function, g[0], g[1], g[2], g[3], g[4], g[5], g[6], stream, pointers,
                           NULL);
    LaunchConfig config = {{g[0], g[1], g[2], g[3], g[4], g[5], g[6]}, stream, attributes, count};
    return gpu->launch_ex(&config, function, pointers, NULL);
}

/* Always without the GIL: a launch blocks while the driver's queue is full. */
static int run_on_gpu(const CachedPlan *plan, uint64_t *cells, void *stream, int needs_context) {
    const Gpu *gpu = &plan->gpu;
    void *popped;
    PyThreadState *thread = PyEval_SaveThread();
    int status = needs_context ? gpu->push_context(gpu->primary_context) : 0;
    int has_pushed = needs_context && !status;
    for (Py_ssize_t i = 0; !status && i < plan->slot_count; i++)
        if (plan->slots[i].is_zeroed && plan->slots[i].bytes)
            status = gpu->set_bytes(cells[i], 0, plan->slots[i].bytes, stream);
    for (Py_ssize_t i = 0; !status && i < plan->launch_count; i++)
        status = launch_on_gpu(gpu, &plan->launches[i], cells, stream);
    if (has_pushed)
        gpu->pop_context(&popped);
    PyEval_RestoreThread(thread);
    return status;
}
