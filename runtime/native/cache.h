/* A set-associative cache of a kernel's plans, with LRU replacement within each set. */

#define CACHE_SETS 512
#define CACHE_WAYS 4
#define MAX_KEY_WORDS 256

typedef struct {
    int length;
    uint64_t hash;
    uint64_t words[MAX_KEY_WORDS];
} Key;

typedef struct {
    CachedPlan *plan;
    uint64_t hash;
    int length;
    uint64_t words[];
} CacheEntry;

typedef struct {
    CacheEntry *sets[CACHE_SETS][CACHE_WAYS]; /* in each, the most recently used first */
} Cache;

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    return ((hash << 23 | hash >> 41) ^ word) * UINT64_C(0x9E3779B97F4A7C15);
}

static inline void add_word(Key *key, uint64_t word) {
    key->words[key->length++] = word;
    key->hash = mix(key->hash, word);
}

static inline CacheEntry **set_of(Cache *cache, const Key *key) {
    return cache->sets[(key->hash >> 40) % CACHE_SETS];
}

static inline void move_to_front(CacheEntry **set, int way, CacheEntry *entry) {
    for (; way > 0; way--)
        set[way] = set[way - 1];
    set[0] = entry;
}

static inline CachedPlan *look_up(Cache *cache, const Key *key) {
    CacheEntry **set = set_of(cache, key);
    for (int way = 0; way < CACHE_WAYS && set[way]; way++) {
        CacheEntry *entry = set[way];
        if (entry->hash == key->hash && entry->length == key->length &&
            memcmp(entry->words, key->words, key->length * sizeof(uint64_t)) == 0) {
            move_to_front(set, way, entry);
            return entry->plan;
        }
    }
    return NULL;
}

/* This can run Python code, so the entry must already be unlinked from the cache. */
static void free_entry(CacheEntry *entry) {
    if (entry)
        release_plan(entry->plan);
    PyMem_Free(entry);
}

static int insert(Cache *cache, const Key *key, CachedPlan *plan) {
    CacheEntry *entry = PyMem_Malloc(sizeof *entry + key->length * sizeof(uint64_t));
    if (!entry)
        return 0;
    *entry = (CacheEntry){plan, key->hash, key->length};
    memcpy(entry->words, key->words, key->length * sizeof(uint64_t));
    plan->references++;
    CacheEntry **set = set_of(cache, key), *evicted = set[CACHE_WAYS - 1];
    move_to_front(set, CACHE_WAYS - 1, entry);
    free_entry(evicted);
    return 1;
}

static void free_cache(Cache *cache) {
    for (int set = 0; cache && set < CACHE_SETS; set++)
        for (int way = 0; way < CACHE_WAYS; way++)
            free_entry(cache->sets[set][way]);
    PyMem_Free(cache);
}
