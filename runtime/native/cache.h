/* A kernel's recipes, by key. It never grows past its sets, and a look-up tries only one of them. */

#define CACHE_SETS 512
#define CACHE_WAYS 4
#define MAX_KEY_WORDS 256

typedef struct {
    int length;
    uint64_t hash;
    uint64_t words[MAX_KEY_WORDS];
} Key;

typedef struct {
    Recipe *recipe;
    uint64_t hash;
    int length;
    uint64_t words[];
} Entry;

typedef struct {
    Entry *sets[CACHE_SETS][CACHE_WAYS]; /* in each, the most recently used first */
} Cache;

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    return ((hash << 23 | hash >> 41) ^ word) * UINT64_C(0x9E3779B97F4A7C15);
}

static inline void add_word(Key *key, uint64_t word) {
    key->words[key->length++] = word;
    key->hash = mix(key->hash, word);
}

static inline Entry **set_of(Cache *cache, const Key *key) {
    return cache->sets[(key->hash >> 40) % CACHE_SETS];
}

static inline void move_to_front(Entry **set, int way, Entry *entry) {
    for (; way > 0; way--)
        set[way] = set[way - 1];
    set[0] = entry;
}

static inline Recipe *look_up(Cache *cache, const Key *key) {
    Entry **set = set_of(cache, key);
    for (int way = 0; way < CACHE_WAYS && set[way]; way++) {
        Entry *entry = set[way];
        if (entry->hash == key->hash && entry->length == key->length &&
            memcmp(entry->words, key->words, key->length * sizeof(uint64_t)) == 0) {
            move_to_front(set, way, entry);
            return entry->recipe;
        }
    }
    return NULL;
}

/* This can run Python code, so the entry must be out of reach first. */
static void free_entry(Entry *entry) {
    if (entry)
        release_recipe(entry->recipe);
    PyMem_Free(entry);
}

static int insert(Cache *cache, const Key *key, Recipe *recipe) {
    Entry *entry = PyMem_Malloc(sizeof *entry + key->length * sizeof(uint64_t));
    if (!entry)
        return 0;
    *entry = (Entry){recipe, key->hash, key->length};
    memcpy(entry->words, key->words, key->length * sizeof(uint64_t));
    recipe->holders++;
    Entry **set = set_of(cache, key), *evicted = set[CACHE_WAYS - 1];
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
