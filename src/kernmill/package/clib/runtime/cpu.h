/* The CPU. Its binaries are the shared libraries that were verified, loaded from memory. */

enum { KM_THROWN = 1000 };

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

static km_form km_cpu_form(const km_device *device, const char *need) {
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
        km_error(KM_STATUS_DEVICE_ERROR, "cannot load a kernel: %s", strerror(errno));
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
        bool has_no_path = library != NULL;
        if (!(library = has_no_path ? NULL : dlopen(path, RTLD_NOW | RTLD_LOCAL)))
            km_error(KM_STATUS_DEVICE_ERROR, "cannot load a kernel: %s",
                     has_no_path ? "too many are loaded" : dlerror());
    }
    if (file >= 0 && !library)
        close(file);
    return library;
}

static int km_cpu_load(const km_kept_route *route, int variant, km_symbol *symbol,
                       km_function *function) {
    /* The call is arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). */
    for (km_texts need = route->kernel->variants[variant].needs; *need; need++)
        if (!strncmp(*need, "amx", 3) && syscall(158, 0x1023, 18))
            return km_error(KM_STATUS_NO_VARIANT, "the system does not let this process use AMX");
    km_image *image = symbol->image;
    bool was_libgomp_loaded = km_is_libgomp_loaded();
    if (!image->loaded && !(image->loaded = km_open_library(image)))
        return KM_STATUS_DEVICE_ERROR;
    if (!(function->address = dlsym(image->loaded, symbol->name)))
        return km_error(KM_STATUS_DEVICE_ERROR, "a kernel has no %s", symbol->name);
    km_wrap_for_openmp(image->loaded, was_libgomp_loaded, function);
    return KM_STATUS_OK;
}

static int km_cpu_allocate(uint64_t *address, const km_buffer *buffer, void *stream) {
    void *memory;
    (void)stream;
    if (posix_memalign(&memory, (size_t)buffer->alignment, (size_t)buffer->bytes))
        return km_error(KM_STATUS_NO_MEMORY, "there is no memory for a workspace of %zu bytes",
                        (size_t)buffer->bytes);
    *address = (uintptr_t)memory;
    return KM_STATUS_OK;
}

static void km_cpu_release(uint64_t address, void *stream) {
    (void)stream;
    free((void *)(uintptr_t)address);
}

static int km_cpu_explain_launch(const km_call *call, int result) {
    unsigned launch = (unsigned)result - KM_THROWN;
    if (launch >= (unsigned)KM_COUNT(call->program, call->variant->launches) ||
        !call->functions[launch])
        return km_error(KM_STATUS_DEVICE_ERROR, "the kernel ended with status %d", result);
    const km_function *function = call->functions[launch];
    int wrappers = function->prefix_count; /* the last of their parameters is the entry */
    int (*entry)(void **) =
        (int (*)(void **))(wrappers ? (void *)function->prefix[wrappers - 1] : function->address);
    char text[sizeof km_thread.message - 40] = "";
    for (size_t length = 0; (result = entry(NULL));) /* it hands the text over byte by byte */
        if (length < sizeof text - 1)
            text[length++] = (char)result;
    return km_error(KM_STATUS_DEVICE_ERROR, "the kernel threw an exception: %s", text);
}

static km_device km_cpu = {
    .form = km_cpu_form,
    .load = km_cpu_load,
    .allocate = km_cpu_allocate,
    .release = km_cpu_release,
    .explain_launch = km_cpu_explain_launch,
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

static int km_find_cpu(const km_kernel *kernel, km_site *site) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, km_describe_cpu);
    (void)kernel;
    site->device = &km_cpu;
    return KM_STATUS_OK;
}
