/* The CPU quota that control groups put on this process, found as the Python runtime finds it. */

enum { KM_MAX_PATH = 4200 };

/* Reads up to two whole numbers, and returns how many the file starts with. */
static int km_read_numbers(const char *folder, const char *name, long long *numbers) {
    char path[KM_MAX_PATH + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    int count = file ? fscanf(file, "%lld %lld", numbers, numbers + 1) : 0;
    if (file)
        fclose(file);
    return count;
}

/* In cores, rounded up. INT_MAX if the group has none: `max` in version 2, and -1 in version 1. */
static int km_quota_in(const char *folder) {
    long long numbers[3] = {0}; /* the quota and its period */
    bool is_read = km_read_numbers(folder, "cpu.max", numbers) == 2 ||
                   (km_read_numbers(folder, "cpu.cfs_quota_us", numbers) == 1 &&
                    km_read_numbers(folder, "cpu.cfs_period_us", numbers + 1) == 1);
    long long cores = is_read && numbers[0] > 0 && numbers[1] > 0
                          ? (numbers[0] - 1) / numbers[1] + 1
                          : INT_MAX;
    return cores < INT_MAX ? (int)cores : INT_MAX;
}

/* Lowers `*least` to the quota of the group and of each above it. A container may have only its
   own subtree mounted, so names are dropped from the start of the path until its folder exists. */
static void km_lower_to_quota(const char *mount, const char *group, int *least) {
    char folder[KM_MAX_PATH];
    int top = snprintf(folder, sizeof folder, "/sys/fs/cgroup/%.100s", mount);
    for (;; group = strchrnul(group + 1, '/')) {
        snprintf(folder + top, sizeof folder - (size_t)top, "%.4000s", group);
        if (!*group || access(folder, F_OK) == 0)
            break;
    }
    for (char *end = folder + strlen(folder); end; end = strrchr(folder + top, '/')) {
        *end = 0;
        int quota = km_quota_in(folder);
        *least = quota < *least ? quota : *least;
    }
}

/* How many cores the tightest quota can keep busy. INT_MAX if there is no quota. */
static int km_cpu_quota(void) {
    int least = INT_MAX;
    char line[KM_MAX_PATH];
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        char *group = line;
        line[strcspn(line, "\n")] = 0;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (group && !strcmp(line, "0")) {
            km_lower_to_quota(".", group, &least);
            km_lower_to_quota("unified", group, &least);
        } else if (group && km_find_word(controllers, "cpu", 3)) {
            km_lower_to_quota("cpu", group, &least);
            km_lower_to_quota(controllers, group, &least);
        }
    }
    if (file)
        fclose(file);
    return least;
}
