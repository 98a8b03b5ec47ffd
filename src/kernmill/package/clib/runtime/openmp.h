/* Keeps OpenMP kernels within the CPU quota, and working after a fork, as the Python runtime does.

   A fork copies libgomp's pool but not its threads, and the child would wait for them for ever. So
   the pool is ended before each fork. Where that was not possible, a kernel runs inside a region
   of one thread: its own regions are then nested, and those start new threads. */

enum { KM_PAUSE_SOFT = 1, KM_FORKED_WITHOUT_EXEC = 0x40 };

typedef struct km_openmp {
    km_openmp_settings settings;
    int (*pause)(int); /* from GCC 9 on */
    bool has_pool;
    struct km_openmp *next;
} km_openmp;

/* The OpenMP libraries that the loaded kernels use. Additions happen under km_loading. */
static km_openmp *_Atomic km_openmp_libraries;

static bool km_is_forked_child(void) {
    char line[1024];
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return false;
    line[fread(line, 1, sizeof line - 1, file)] = 0;
    fclose(file);
    const char *rest = strrchr(line, ')'); /* the program's name can hold anything */
    return rest && sscanf(rest, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
           flags & KM_FORKED_WITHOUT_EXEC;
}

static bool km_is_libgomp_loaded(void) {
    void *library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library)
        dlclose(library);
    return library != NULL;
}

/* 0 if the user chose a number of threads, or if the quota covers all cores. */
static int km_thread_limit(void *library, const km_openmp *openmp) {
    const char *chosen = getenv("OMP_NUM_THREADS");
    int quota = chosen && strtol(chosen, NULL, 10) > 0 ? INT_MAX : km_cpu_quota();
    int (*count_cores)(void) = (int (*)(void))dlsym(library, "omp_get_num_procs");
    if (quota == INT_MAX || !count_cores)
        return 0;
    return quota < count_cores() || quota < openmp->settings.get_max_threads() ? quota : 0;
}

/* Adds the first OpenMP library that a look-up in `scope` finds. NULL if there is none. */
static const km_openmp *km_add_openmp(void *scope, bool was_loaded) {
    Dl_info place;
    void *symbol = dlsym(scope, "omp_get_max_threads");
    for (km_openmp *known = km_openmp_libraries; known; known = known->next)
        if ((void *)known->settings.get_max_threads == symbol)
            return known;
    if (!symbol || !dladdr(symbol, &place))
        return NULL;
    void *library = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    km_openmp *added = library ? calloc(1, sizeof *added) : NULL;
    if (!added)
        return NULL;
    added->settings.get_max_threads = (int (*)(void))symbol;
    added->settings.set_num_threads = (void (*)(int))dlsym(library, "omp_set_num_threads");
    added->settings.start_region =
        (void (*)(void (*)(void *), void *, unsigned))dlsym(library, "GOMP_parallel_start");
    added->settings.end_region = (void (*)(void))dlsym(library, "GOMP_parallel_end");
    added->pause = (int (*)(int))dlsym(library, "omp_pause_resource_all");
    added->settings.thread_limit =
        added->settings.set_num_threads ? km_thread_limit(library, added) : 0;
    /* LLVM's and Intel's libraries handle forks themselves. */
    added->has_pool = added->settings.start_region && !dlsym(library, "__kmpc_fork_call");
    added->settings.has_lost_threads = added->has_pool && was_loaded && km_is_forked_child();
    added->next = km_openmp_libraries;
    km_openmp_libraries = added;
    return added;
}

/* Makes a function go through the engine's wrapper, if it needs that now or after a later fork. */
static void km_wrap_for(const km_openmp *openmp, km_function *function) {
    if (!openmp->settings.thread_limit && !openmp->settings.has_lost_threads &&
        (!openmp->has_pool || openmp->pause))
        return;
    memmove(function->prefix + 2, function->prefix, function->prefix_count * sizeof(uint64_t));
    function->prefix[0] = (uintptr_t)&openmp->settings;
    function->prefix[1] = (uintptr_t)function->address;
    function->prefix_count += 2;
    function->address = (void *)km_call_with_openmp;
}

/* The loader prefers a library that is global to the one that the binary links. */
static void km_wrap_for_openmp(void *binary, bool was_libgomp_loaded, km_function *function) {
    const km_openmp *linked = km_add_openmp(binary, was_libgomp_loaded);
    const km_openmp *global = linked ? km_add_openmp(dlopen(NULL, RTLD_NOW), true) : NULL;
    if (linked)
        km_wrap_for(linked, function);
    if (global && global != linked)
        km_wrap_for(global, function);
}

/* The lock is held across the fork, so that no other thread is halfway through a load. Pausing
   waits for the pool's threads, so it would hang if they are lost. */
static void km_before_fork(void) {
    pthread_mutex_lock(&km_loading);
    for (km_openmp *each = km_openmp_libraries; each; each = each->next)
        if (each->has_pool && each->pause && !each->settings.has_lost_threads)
            each->pause(KM_PAUSE_SOFT);
}

static void km_after_fork_in_parent(void) { pthread_mutex_unlock(&km_loading); }

static void km_after_fork_in_child(void) {
    for (km_openmp *each = km_openmp_libraries; each; each = each->next)
        each->settings.has_lost_threads |= each->has_pool && !each->pause;
    pthread_mutex_unlock(&km_loading);
}

/* Handlers that are registered twice would take the lock twice, so this runs at the load. */
__attribute__((constructor)) static void km_watch_forks(void) {
    pthread_atfork(km_before_fork, km_after_fork_in_parent, km_after_fork_in_child);
}
