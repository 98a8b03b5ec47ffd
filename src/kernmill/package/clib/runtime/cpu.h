/* The CPU. Its binaries are the shared libraries that were verified, loaded from memory. */

enum { KM_THROWN = 1000, KM_CPU_ALIGNMENT = 64 };

#ifdef __x86_64__
#include <cpuid.h>

static bool km_has_feature(const km_feature *feature) {
    unsigned registers[4] = {0}, *r = registers, saved = 0, high;
    if (__get_cpuid(1, r, r + 1, r + 2, r + 3) && r[2] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return __get_cpuid_count(feature->leaf, feature->subleaf, r, r + 1, r + 2, r + 3) &&
           registers[feature->in] >> feature->bit & 1 && (saved & feature->saved) == feature->saved;
}

static int km_cpu_level(void) {
    int level = sizeof km_levels / sizeof *km_levels - 1;
    for (const km_feature *each = km_features; each->name; each++)
        if (each->level && each->level <= level && !km_has_feature(each))
            level = each->level - 1;
    return level;
}
#endif

static char km_cpu_provides[1024] = " linux ";

static km_route km_cpu_route(const km_device *device, const char *need) {
    char word[64];
    (void)device;
    snprintf(word, sizeof word, " %s ", need);
    return strstr(km_cpu_provides, word) ? KM_AS_BINARY : KM_NOT;
}

static void *km_open_library(const km_image *image) {
    int file = memfd_create("kernel", MFD_CLOEXEC);
    const unsigned char *next = image->start;
    while (file >= 0 && next < image->end) {
        ssize_t written = write(file, next, (size_t)(image->end - next));
        if (written < 0 && errno != EINTR)
            break;
        next += written > 0 ? written : 0;
    }
    void *library = NULL;
    if (next < image->end) {
        km_error(0, "cannot load a kernel: %s", strerror(errno));
    } else {
        /* A debugger opens this path too, so it names the process, and the file stays open. */
        char path[4096], process[32] = "";
        bool is_named = readlink("/proc/self", process, sizeof process - 1) > 0;
        sprintf(path, "/proc/%s/fd/", is_named ? process : "self");
        /* The loader knows a library by its path, and a program may close files and reuse one. */
        for (size_t end = strlen(path); end < sizeof path - 16; path[end++] = '/') {
            sprintf(path + end, "%d", file);
            if (!(library = dlopen(path, RTLD_NOW | RTLD_NOLOAD)))
                break;
            dlclose(library);
        }
        if (library)
            library = NULL, km_error(0, "cannot load a kernel: too many are loaded");
        else if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
            km_error(0, "cannot load a kernel: %s", dlerror());
    }
    if (file >= 0 && !library)
        close(file);
    return library;
}

static int km_cpu_load(const km_device *device, km_launch *launch, const char *const *needs) {
    km_function *function = launch->function;
    (void)device;
    if (function->loaded)
        return KM_OK;
    for (; *needs; needs++) /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) */
        if (!strncmp(*needs, "amx", 3) && syscall(158, 0x1023, 18))
            return km_error(KM_NO_VARIANT, "the system does not let this process use AMX");
    pthread_mutex_lock(&km_loading);
    km_image *image = function->image;
    if (!image->loaded) {
        bool was_libgomp_loaded = km_is_libgomp_loaded();
        if ((image->loaded = km_open_library(image)))
            km_add_openmp_of(image->loaded, was_libgomp_loaded);
    }
    void *entry = image->loaded ? dlsym(image->loaded, function->symbol) : NULL;
    if (image->loaded && !entry)
        km_error(0, "a kernel has no %s", function->symbol);
    function->loaded = entry;
    pthread_mutex_unlock(&km_loading);
    return entry ? KM_OK : KM_DEVICE_ERROR;
}

static int km_cpu_allocate(uint64_t *address, size_t bytes, bool is_zeroed, void *stream) {
    void *memory;
    (void)stream;
    if (posix_memalign(&memory, KM_CPU_ALIGNMENT, bytes))
        return km_error(KM_NO_MEMORY, "there is no memory for a workspace of %zu bytes", bytes);
    *address = (uintptr_t)(is_zeroed ? memset(memory, 0, bytes) : memory);
    return KM_OK;
}

static void km_cpu_release(uint64_t address, void *stream) {
    (void)stream;
    free((void *)(uintptr_t)address);
}

static int km_cpu_launch(km_launch *launch, void *stream) {
    void *arguments[KM_MAX_PARAMETERS];
    (void)stream;
    for (int position = 0; position < launch->count; position++)
        arguments[position] = &launch->values[position];
    km_entry entry = (km_entry)launch->function->loaded;
    int status = km_call_entry(km_openmp_libraries, entry, arguments);
    if (status != KM_THROWN + launch->at.number)
        return status ? km_error(KM_DEVICE_ERROR, "the kernel ended with status %d", status)
                      : KM_OK;
    char text[sizeof km_message - 40] = "";
    for (size_t length = 0; (status = entry(NULL));) /* it hands the text over byte by byte */
        if (length < sizeof text - 1)
            text[length++] = (char)status;
    return km_error(KM_DEVICE_ERROR, "the kernel threw an exception: %s", text);
}

static km_device km_cpu = {
    .route = km_cpu_route,
    .load = km_cpu_load,
    .allocate = km_cpu_allocate,
    .release = km_cpu_release,
    .launch = km_cpu_launch,
};

/* Writes the CPU's model name, spelled as in tuning records. */
static void km_name_cpu(char *model, size_t size) {
    static const char *const keys[] = {"model name", "cpu family", "model", "CPU implementer",
                                       "CPU part"};
    char line[4096], fields[5][100] = {""};
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && *line != '\n')
        for (int each = 0; each < 5; each++) {
            const char *rest = line + strlen(keys[each]);
            if (!strncmp(line, keys[each], strlen(keys[each])) && rest[strspn(rest, " \t")] == ':')
                sscanf(rest, " : %99[^\n]", fields[each]);
        }
    if (file)
        fclose(file);
    if (*fields[1] && !strpbrk(fields[0], "0123456789"))
        snprintf(line, sizeof line, "%s family %s model %s", fields[0], fields[1], fields[2]);
    else if (*fields[0])
        snprintf(line, sizeof line, "%s", fields[0]);
    else
        snprintf(line, sizeof line, "%s %s", fields[3], fields[4]);
    for (char *rest, *word = strtok_r(line, " \t", &rest); word;
         word = strtok_r(NULL, " \t", &rest))
        snprintf(model + strlen(model), size - strlen(model), *model ? " %s" : "%s", word);
}

static void km_describe_cpu(void) {
    km_name_cpu(km_cpu.model, sizeof km_cpu.model);
#ifdef __x86_64__
    for (const km_feature *each = km_features; each->name; each++)
        if (km_has_feature(each))
            strcat(strcat(km_cpu_provides, each->name), " ");
    for (int level = 0, highest = km_cpu_level(); level <= highest; level++)
        strcat(strcat(km_cpu_provides, strcpy(km_cpu.architecture, km_levels[level])), " ");
#else
    strcat(strcat(km_cpu_provides, strcpy(km_cpu.architecture, "aarch64")), " ");
#endif
}

static int km_find_cpu(const km_device **device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, km_describe_cpu);
    *device = &km_cpu;
    return KM_OK;
}
