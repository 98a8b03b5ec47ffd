/* Calls the C library of test_openmp.py. Each letter of its argument is a step:
   k prints the kernel's team size     o runs a parallel region of the program's own
   m prints the program's thread count 8 asks OpenMP for eight threads
   f forks, and goes on in the child   t goes on in a new thread */
#include <omp.h>
#include <one.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *take_steps(void *steps) {
    for (char *step = steps; *step; step++) {
        float x = 12345, team = 0;
        int status = 0;
        pthread_t thread;
        alarm(30);
        if (*step == 'k')
            printf("%g\n", one_team(&x, &team, 1) == ONE_OK ? team : -1);
        if (*step == 'm')
            printf("%d\n", omp_get_max_threads());
        if (*step == '8')
            omp_set_num_threads(8);
        if (*step == 'o') {
#pragma omp parallel
            usleep(1);
        }
        if (*step == 'f' && fork()) {
            wait(&status);
            exit(status != 0);
        }
        if (*step == 't') {
            pthread_create(&thread, NULL, take_steps, step + 1);
            pthread_join(thread, NULL);
            break;
        }
        fflush(stdout);
    }
    exit(0);
}

int main(int count, char **words) { take_steps(words[1]); }
