/* The wrapper around an OpenMP kernel's entry, as `OpenMp.call` in openmp.py, which says why.
   Only a launch that needs it goes through it. */

typedef struct {
    int (*get_max_threads)(void);
    void (*set_num_threads)(int);
    void (*start_region)(void (*for_other_threads)(void *), void *data, unsigned threads);
    void (*end_region)(void);
    int thread_limit, has_lost_threads;
} km_openmp_settings;

/* An entry point itself. Its parameters are the settings, the kernel's entry, and the kernel's
   own. */
static inline int km_call_with_openmp(void **arguments) {
    const km_openmp_settings *settings;
    int (*entry)(void **);
    memcpy(&settings, arguments[0], sizeof settings);
    memcpy(&entry, arguments[1], sizeof entry);
    int limit = settings->thread_limit, is_nested = settings->has_lost_threads;
    int threads = limit ? settings->get_max_threads() : 0;
    if (is_nested)
        settings->start_region(NULL, NULL, 1);
    if (threads > limit)
        settings->set_num_threads(limit);
    int status = entry(arguments + 2);
    if (threads > limit)
        settings->set_num_threads(threads);
    if (is_nested)
        settings->end_region();
    return status;
}
