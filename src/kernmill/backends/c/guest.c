/* Runs under an emulator: loads a kernel's library, and calls it on memory shared with the host.
 *
 * Usage: guest REQUESTS REPLIES MEMORY, three open descriptors. qemu.py is the other side.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAP, OPEN, FIND, CALL, CALL_WITH_NULL };

struct request { uint64_t command, first, second, bytes; }; /* so many bytes follow */
struct reply { uint64_t value, mode, bytes; };              /* likewise, of an error's text */

static uint64_t floating_point_mode(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void *map_between_guards(int memory, uint64_t offset, uint64_t size, uint64_t guard) {
    char *whole = mmap(NULL, size + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (whole == MAP_FAILED)
        return NULL;
    int access = PROT_READ | PROT_WRITE;
    void *inner = mmap(whole + guard, size, access, MAP_SHARED | MAP_FIXED, memory, offset);
    return inner == MAP_FAILED ? NULL : inner;
}

static int call(int (*entry)(void **), uint64_t *values, uint64_t count) {
    void *arguments[count + 1];
    for (uint64_t i = 0; i < count; i++)
        arguments[i] = &values[i];
    return entry(arguments);
}

int main(int count, char **words) {
    if (count != 4)
        return 2;
    FILE *requests = fdopen(atoi(words[1]), "r"), *replies = fdopen(atoi(words[2]), "w");
    int memory = atoi(words[3]);
    struct request request;
    while (fread(&request, sizeof request, 1, requests)) {
        uint64_t data[request.bytes / 8 + 1];
        memset(data, 0, sizeof data);
        if (fread(data, 1, request.bytes, requests) != request.bytes)
            return 2;
        struct reply reply = {0, 0, 0};
        const char *error = "";
        if (request.command == MAP) {
            void *mapped = map_between_guards(memory, request.first, request.second, data[0]);
            reply.value = (uintptr_t)mapped;
        } else if (request.command == CALL) {
            reply.value = call((int (*)(void **))request.first, data, request.bytes / 8);
        } else if (request.command == CALL_WITH_NULL) {
            reply.value = ((int (*)(void **))request.first)(NULL);
        } else {
            void *found = request.command == OPEN ? dlopen((char *)data, RTLD_NOW | RTLD_LOCAL)
                                                  : dlsym((void *)request.first, (char *)data);
            reply.value = (uintptr_t)found;
            error = found ? "" : dlerror();
        }
        reply.mode = floating_point_mode();
        reply.bytes = strlen(error);
        fflush(stdout); /* what a kernel printed belongs in the log, even if it is killed next */
        fwrite(&reply, sizeof reply, 1, replies);
        fputs(error, replies);
        fflush(replies);
    }
    return 0;
}
